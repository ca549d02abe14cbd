"""Tensors to wire messages and back, and large messages to pieces and back."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import torch
from google.protobuf.message import Message
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire

PROTOCOL = 1
CHUNK_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 1 << 29
FRAMING_BYTES = 1 << 14  # what cutting a message into pieces may add to it
MAX_CLUTTER = 1 << 16
DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "int64": torch.int64}

AnyMessage = TypeVar("AnyMessage", bound=Message)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def pack(tensor: Tensor) -> wire.Tensor:
    return pack_bytes(dtype_name(tensor.dtype), tensor.shape, _bits(tensor).tobytes())


def pack_bytes(dtype: str, shape: Sequence[int], data: bytes) -> wire.Tensor:
    chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
    return wire.Tensor(dtype=dtype, shape=shape, chunks=chunks)


def unpack(packed: wire.Tensor) -> Tensor:
    """Allocates only the bytes that really came, whatever the shape claims."""
    if packed.dtype not in DTYPES:
        raise BadInput(f"a tensor's dtype must be one of {', '.join(DTYPES)}")
    dtype, shape = DTYPES[packed.dtype], list(packed.shape)
    data = bytearray().join(packed.chunks)
    # Beside a 0, the other sizes could be anything, and PyTorch's strides would overflow.
    sane = len(shape) <= 4 and math.prod(size or 1 for size in shape) <= MAX_MESSAGE_BYTES
    if not sane or math.prod(shape) * dtype.itemsize != len(data):
        raise BadInput(f"a tensor's shape does not fit its {len(data)} bytes")
    return torch.frombuffer(data, dtype=dtype).reshape(shape) if data else torch.empty(shape, dtype=dtype)


def unpack_as(packed: wire.Tensor, what: str, shape: tuple[int | None, ...], whole_numbers: bool = False) -> Tensor:
    """Unpacks and checks a tensor from the other side. None in the shape stands for any size above zero."""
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
    infinity = _infinity(tensor.dtype)
    return bool(((_bits(tensor) & infinity) != infinity).all())


@cache
def _infinity(dtype: torch.dtype) -> Any:
    return _bits(torch.tensor(math.inf, dtype=dtype))


def _bits(tensor: Tensor) -> Any:
    # NumPy, because PyTorch would start a team of threads in every caller's thread.
    if tensor.dtype == torch.float32:  # Each call into PyTorch lets another thread in, so the common case makes one.
        return tensor.numpy(force=True).view("i4")
    return tensor.detach().cpu().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize]).numpy()


def pieces(whole: AnyMessage) -> Iterator[AnyMessage]:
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


def reassembled(stream: Iterable[AnyMessage], most_bytes: int = MAX_MESSAGE_BYTES) -> Iterator[AnyMessage]:
    whole: Any = None
    size = clutter = 0
    for piece in stream:
        more = piece.more  # type: ignore[attr-defined]
        if whole is None:
            whole, size, clutter = piece, 0, 0
        else:
            whole.MergeFrom(piece)
        size += piece.ByteSize()
        if more and (clutter := clutter + _clutter(piece)) > MAX_CLUTTER:
            raise BadInput("a message is cut into too many pieces")
        if size > most_bytes + FRAMING_BYTES:
            check_size(size, most_bytes)
        if not more:
            whole.more = False
            yield whole
            whole = None
    if whole is not None:
        raise BadInput("the stream ended in the middle of a message")


def _clutter(piece: Message) -> int:
    """Empty pieces, chunks and dimensions take time and memory, though hardly any bytes."""
    tensors = (value for _, value in piece.ListFields() if isinstance(value, wire.Tensor))
    return 1 + sum(len(tensor.chunks) + len(tensor.shape) for tensor in tensors)


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise BadInput(f"a message may hold at most {most_bytes >> 20} MiB")


def chain(previous: bytes, request: bytes) -> bytes:
    """Names a request and all before it in its call. Both sides can work it out, so no identifier travels."""
    return hashlib.sha256(previous + request).digest()


def check_given(model_info: wire.DescribeReply, what: str) -> None:
    """The provider enforces this, and the user node checks it first so that nothing is sent in vain."""
    if what in model_info.withheld:
        raise BadInput(f"the provider gives out no {what}; it would have to run without --withhold {what}")
