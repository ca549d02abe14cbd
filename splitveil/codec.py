"""Tensors to wire messages and back, and large messages to pieces and back."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch
from google.protobuf.message import Message
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire

PROTOCOL = 1
CHUNK_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 1 << 29
DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "int64": torch.int64}

Whole = TypeVar("Whole", bound=Message)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def pack(tensor: Tensor) -> wire.Tensor:
    data = _bits(tensor).tobytes()
    chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
    return wire.Tensor(dtype=dtype_name(tensor.dtype), shape=tensor.shape, chunks=chunks)


def unpack(packed: wire.Tensor) -> Tensor:
    """Allocates only the bytes that really came, whatever the shape claims."""
    if packed.dtype not in DTYPES:
        raise BadInput(f"a tensor's dtype must be one of {', '.join(DTYPES)}")
    dtype, shape = DTYPES[packed.dtype], list(packed.shape)
    data = bytearray().join(packed.chunks)
    if len(shape) > 4 or max(shape, default=0) > MAX_MESSAGE_BYTES or math.prod(shape) * dtype.itemsize != len(data):
        raise BadInput(f"a tensor's shape does not fit its {len(data)} bytes")
    return torch.frombuffer(data, dtype=dtype).reshape(shape) if data else torch.empty(shape, dtype=dtype)


def unpack_as(packed: wire.Tensor, what: str, shape: tuple[int | None, ...], whole_numbers: bool = False) -> Tensor:
    """A tensor from the other side, checked. None in the shape stands for any size above zero."""
    tensor = unpack(packed)
    if len(shape) != tensor.ndim or any(not got or size not in (None, got) for size, got in zip(shape, tensor.shape)):  # noqa: B905
        expected = ", ".join("n" if size is None else str(size) for size in shape)
        raise BadInput(f"{what} must have shape [{expected}], not {list(tensor.shape)}")
    if tensor.is_floating_point() == whole_numbers:
        raise BadInput(f"{what} cannot be {packed.dtype}")
    if not whole_numbers and not is_finite(tensor):
        raise BadInput(f"{what} must be finite")
    return tensor


def is_finite(tensor: Tensor) -> bool:
    infinity = _bits(torch.tensor(math.inf, dtype=tensor.dtype))
    return bool(((_bits(tensor) & infinity) != infinity).all())


def _bits(tensor: Tensor) -> Any:
    # NumPy, because PyTorch would start a team of threads in every caller's thread.
    return tensor.detach().cpu().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize]).numpy()


def pieces(whole: Whole) -> Iterator[Whole]:
    """Pieces that each stay well under gRPC's default limit of 4 MiB."""
    if whole.ByteSize() <= 2 * CHUNK_BYTES:
        yield whole
        return
    kind: Any = type(whole)
    tensors = {field.name: value for field, value in whole.ListFields() if isinstance(value, wire.Tensor)}
    opening = kind(more=True, **{field.name: value for field, value in whole.ListFields()})
    for name in tensors:
        getattr(opening, name).ClearField("chunks")
    yield opening
    for name, tensor in tensors.items():
        for chunk in tensor.chunks:
            yield kind(more=True, **{name: wire.Tensor(chunks=[chunk])})
    yield kind()


def wholes(stream: Iterable[Whole]) -> Iterator[Whole]:
    whole: Any = None
    size = 0
    for piece in stream:
        more = piece.more  # type: ignore[attr-defined]
        if whole is None:
            whole, size = piece, 0
        else:
            whole.MergeFrom(piece)
            size += piece.ByteSize()
        if size > MAX_MESSAGE_BYTES:
            raise BadInput(f"a message may hold at most {MAX_MESSAGE_BYTES >> 20} MiB")
        if not more:
            whole.more = False
            yield whole
            whole = None
    if whole is not None:
        raise BadInput("the stream ended in the middle of a message")


def chain(previous: bytes, request: bytes) -> bytes:
    """Names a request and all before it in its call. Both sides can work it out, so no identifier travels."""
    return hashlib.sha256(previous + request).digest()


def check_given(offer: wire.DescribeReply, what: str) -> None:
    """The provider enforces this, and the user node checks it first so that nothing is sent in vain."""
    if what in offer.withheld:
        raise BadInput(f"the provider gives out no {what}; it would have to run without --withhold {what}")
