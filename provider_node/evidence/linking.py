"""The linking attack regroups steps that name no conversation, by their lengths, their timing and their content."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from provider_node.evidence.public import Public
from provider_node.evidence.streams import SAME_OPENING, Stream
from provider_node.log.database import Call, Log
from provider_node.log.methods import CallKind
from splitveil.v1.provider_pb2 import StepRequest
from splitveil.wire.codec import chain, unpack

MAX_OPEN_CHAINS, MAX_ENCODERS = 64, 64
MIN_SIMILARITY, NEXT_LENGTH_BONUS = 0.2, 0.1
ROUNDING = 1e-3


@dataclass(eq=False)
class Step:
    call: Call
    digest: bytes
    length: int
    token: int
    follows: "Step | None" = None


class _Encoders:
    """Steps that open alike share an encoder. Without their means at each position, encoders agree in part."""

    def __init__(self) -> None:
        self._openings: list[Tensor] = []
        self._sums: dict[int, Tensor] = defaultdict(lambda: torch.zeros(0, 1))  # The last column counts the steps.

    def add(self, states: Tensor) -> None:
        own = self._number(states)
        self._sums[own] = _added(self._sums[own], pad(states, (0, 1), value=1))

    def centred(self, states: Tensor) -> Tensor:
        sums = self._sums[self._number(states)][: len(states)]
        return states - sums[:, :-1] / sums[:, -1:]

    def _number(self, states: Tensor) -> int:
        alike = [float(opening @ states[0]) for opening in self._openings]
        if len(alike) == MAX_ENCODERS or max(alike, default=0) > SAME_OPENING:
            return alike.index(max(alike))
        self._openings.append(states[0].clone())
        return len(self._openings) - 1


def link_steps(log: Log, model: str, public: Public) -> list[Step]:
    """Each step follows the shorter one, among a client's latest that nothing follows yet, that is most like it."""
    calls = [call for call in log.calls(CallKind.STATELESS, model) if log.has_conversation(call)]
    steps: list[Step] = []
    ends: dict[Step, Tensor] = {}
    encoders = _Encoders()
    for call in calls:
        encoders.add(_states(log.records(call)[0].message()))
    for done, call in enumerate(calls):
        records = log.records(call)
        public.progress("Linking steps", done + 1, len(calls))
        features = encoders.centred(_states(records[0].message()))
        steps.append(step := Step(call, chain(b"", records[0].body), len(features), records[1].message().token))
        earlier = [end for end in ends if end.length < step.length and end.call.certificate == call.certificate]
        scores = {
            end: _similarity(ends[end], features) + (NEXT_LENGTH_BONUS if end.length + 1 == step.length else 0)
            for end in earlier
        }
        if scores and scores[best := max(scores, key=scores.__getitem__)] > MIN_SIMILARITY:
            step.follows = best
            del ends[best]
        ends[step] = features
        if len(ends) > MAX_OPEN_CHAINS:
            del ends[next(iter(ends))]
    return steps


def linked_streams(steps: list[Step], log: Log, also: Collection[bytes] = ()) -> Iterator[Stream]:
    """Yield a stream for each step that ends a chain or is in `also`, with all that is known from its chain."""
    followed = {step.follows for step in steps}
    ends = {step for step in steps if step not in followed or step.digest in also}
    for end in (step for step in steps if step in ends):
        request, earlier = log.records(end.call)[0].message(), [end]
        while earlier[0].follows:
            earlier.insert(0, earlier[0].follows)
        states, lengths = unpack(request.states)[0], [step.length for step in earlier]
        stream = Stream(end.call, request.route.enter, states.dtype, states.float())
        stream.steps = list(zip([0, *lengths], lengths, strict=False))
        stream.returned = {step.length: step.token for step in earlier}
        first = max((at + 1 for at, step in enumerate(earlier[:-1]) if step in ends), default=0)
        stream.digests = [step.digest for step in earlier[first:]]
        yield stream


def _states(request: StepRequest) -> Tensor:
    return normalize(unpack(request.states)[0].float(), dim=-1)


def _added(one: Tensor, other: Tensor) -> Tensor:
    length = max(len(one), len(other))
    return pad(one, (0, 0, 0, length - len(one))) + pad(other, (0, 0, 0, length - len(other)))


def _similarity(earlier: Tensor, later: Tensor) -> float:
    """This is their cosine. In a log of one conversation nothing is left of either, and they then count as alike."""
    later = later[: len(earlier)]
    return float(((earlier * later).sum() + ROUNDING) / (earlier.norm() * later.norm() + ROUNDING))
