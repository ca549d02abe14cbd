"""Products with a fixed matrix, by the packed kernel. On a CPU it can be several times as fast as PyTorch's."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary
from transformers.pytorch_utils import Conv1D

LEAST_WEIGHTS = 1 << 16  # A smaller product is over before the kernel's threads have started.

_tables = WeakTensorKeyDictionary()


def pack_linears(model: nn.Module) -> None:
    """The modules keep their parameters, which must not change afterwards."""
    for module in model.modules():
        if type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module):
            assert isinstance(module, nn.Linear | Conv1D)
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            if _gains(weight):
                vars(module)["forward"] = _packed(weight, module.bias)


def inner_products(queries: Tensor, table: Tensor) -> Tensor:
    """Gives `queries @ table.T`. The table is packed once, so it must not change."""
    if not _gains(table):
        return queries @ table.T
    if table not in _tables:
        _tables[table] = _packed(table, None)
    products: Tensor = _tables[table](queries)
    return products


def _gains(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= LEAST_WEIGHTS


def _packed(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    from splitveil.model.fast.cpu.linear import PackedLinear  # Numba takes time and memory to load.
    from splitveil.model.fast.cpu.products import pack

    return PackedLinear(pack(weight.detach()), bias).forward
