"""Decode steps, as a conversation's own call carries them and as a batch does."""

from collections.abc import Sequence
from itertools import accumulate

from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import DTYPES, pack_bytes

FAILED = -1  # stands for each token of a step that got no reply


def end_of(step: wire.ConverseRequest) -> int:
    """Gives the position that follows a step's states, without its guesses."""
    return step.start + step.states.shape[0] - step.guesses


def continues(step: wire.ConverseRequest, end: int) -> bool:
    """Says whether this is the next step of a reply whose last step had this `end_of`."""
    return 0 < step.start == end + step.taken and step.states.shape[:1] == [1 + step.guesses]


def steps_in(batch: wire.DecodeBatch) -> list[wire.ConverseRequest]:
    """Gives each step as its conversation's own call would carry it, which is what the log and the ledger keep."""
    columns = batch.starts, batch.guesses, batch.taken, batch.samplings
    if any(len(column) != len(batch.conversations) for column in columns):
        raise BadInput("a batch's columns differ in length")
    firsts = list(accumulate((1 + guesses for guesses in batch.guesses), initial=0))
    dtype, shape, data = batch.states.dtype, batch.states.shape, b"".join(batch.states.chunks)
    width = shape[1] if dtype in DTYPES and len(shape) == 2 and shape[0] == firsts[-1] else 0
    if not width or len(data) != firsts[-1] * (size := width * DTYPES[dtype].itemsize):
        raise BadInput("a batch's states must have a row for each step and for each guess")
    return [
        wire.ConverseRequest(
            start=start,
            states=pack_bytes(dtype, (end - first, width), data[first * size : end * size]),
            sampling=sampling,
            guesses=guesses,
            taken=taken,
        )
        for first, end, start, guesses, taken, sampling in zip(firsts, firsts[1:], *columns, strict=False)
    ]


def joined(parts: Sequence[wire.Tensor]) -> wire.Tensor:
    """Puts the rows of several tensors, each of which has some, into one that is then unpacked and checked once."""
    if len(parts) == 1:
        return parts[0]
    data = [b"".join(part.chunks) for part in parts]
    # A part with bytes to spare would otherwise lend them to the next.
    forms = {(part.dtype, len(own) / part.shape[0], *part.shape[1:]) for part, own in zip(parts, data, strict=True)}
    if len(forms) > 1:
        raise BadInput("these tensors' rows differ in form")
    shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
    return wire.Tensor(dtype=parts[0].dtype, shape=shape, chunks=data)
