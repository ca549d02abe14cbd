"""A linear module over packed weights, so that a node which serves a model need not hold it twice."""

from typing import Any

import torch
from torch import Tensor, nn

from splitveil.model.fast.cpu.products import Packed, pack, unpack
from splitveil.model.fast.cpu.threads import project


class PackedLinear(nn.Module):
    """It stands in for a frozen `nn.Linear`. Gradients reach its inputs, as training a key needs."""

    def __init__(self, packed: Packed, bias: Tensor | None = None) -> None:
        super().__init__()
        self.in_features, self.out_features = packed.panels.shape[1], packed.outputs
        self.packed, self.bias = packed, bias
        self._transposed: Packed | None = None

    @property
    def weight(self) -> Tensor:
        """Gives a new copy in float32."""
        return unpack(self.packed)

    @property
    def transposed(self) -> Packed:
        """It is packed at the first gradient, so a model that gives none does not hold it."""
        self._transposed = self._transposed or pack(self.weight.T)
        return self._transposed

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _Product.apply(inputs, self)  # type: ignore[no-untyped-call]
        return outputs if self.bias is None else outputs + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, module: PackedLinear) -> Tensor:
        context.module = module
        return project(inputs, module.packed)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return project(gradient, context.module.transposed), None
