"""One Llama-shaped layer over a flat batch of positions, with its projections fused.

`run_layer` is the only definition. Python runs it over PyTorch's kernels, and Numba compiles it over the CPU's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from splitveil.model.fast.kernels import Rows, attend, gate, normalise, normalise_heads, project, rotate


class LayerWeights(NamedTuple):
    """Each is in the form that its kernels take. A part that the family lacks is empty."""

    before: Any
    qkv: Any
    qkv_bias: Any
    head_norms: Any
    out: Any
    between: Any
    gate_up: Any
    down: Any
    rotated_heads: int  # those of queries and of keys
    epsilon: float


def run_layer(states: Any, weights: LayerWeights, cache: Any, rows: Rows) -> Any:
    """States are [rows, width]."""
    qkv = project(normalise(states, weights.before, weights.epsilon), weights.qkv)
    if len(weights.qkv_bias):
        qkv += weights.qkv_bias
    if len(weights.head_norms):
        normalise_heads(qkv, weights.head_norms, weights.epsilon)
    rotate(qkv, weights.rotated_heads, rows)
    states = states + project(attend(qkv, cache, rows), weights.out)
    gate_up = project(normalise(states, weights.between, weights.epsilon), weights.gate_up)
    return states + project(gate(gate_up), weights.down)


def read_layer(
    stock: Any, as_array: Callable[[Tensor], Any], as_matrix: Callable[[Sequence[nn.Linear]], Any]
) -> LayerWeights:
    """`as_matrix` joins some linear modules that have the same input."""
    attention, mlp, nothing = stock.self_attn, stock.mlp, stock.input_layernorm.weight.new_empty(0)
    qkv = attention.q_proj, attention.k_proj, attention.v_proj
    heads, key_heads = (each.out_features // attention.head_dim for each in qkv[:2])
    head_norms = nothing.view(0, 0)
    if hasattr(attention, "q_norm"):
        head_norms = torch.stack([attention.q_norm.weight] * heads + [attention.k_norm.weight] * key_heads)
    return LayerWeights(
        before=as_array(stock.input_layernorm.weight),
        qkv=as_matrix(qkv),
        qkv_bias=as_array(nothing if qkv[0].bias is None else torch.cat([each.bias for each in qkv])),
        head_norms=as_array(head_norms),
        out=as_matrix([attention.o_proj]),
        between=as_array(stock.post_attention_layernorm.weight),
        gate_up=as_matrix([mlp.gate_proj, mlp.up_proj]),
        down=as_matrix([mlp.down_proj]),
        rotated_heads=heads + key_heads,
        epsilon=float(stock.input_layernorm.variance_epsilon),
    )
