"""Conversations are rebuilt from the provider's log, as the provider saw them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from provider_node.log.database import Call, Log
from provider_node.log.methods import CallKind
from splitveil.errors import BadInput
from splitveil.wire.codec import chain, unpack_as

NO_GUESS = -1
OPENING = 3
SAME_OPENING = 0.9995


@dataclass(eq=False)
class Stream:
    """A stream is one run of positions from 0. A rewind ends it, and begins another with the same start."""

    call: Call
    first_layer: int
    dtype: torch.dtype  # on the wire
    states: Tensor  # [positions, width], float32
    end_layer: int | None = None  # where the provider handed states back, if it picked no token
    steps: list[tuple[int, int]] = field(default_factory=list)  # each request's first position, and its end
    returned: dict[int, int] = field(default_factory=dict)  # the token that the provider picked for a position
    digests: list[bytes] = field(default_factory=list)  # of the requests that are first seen here
    fork: int = 0  # where it parts from the stream before it in its call
    rejected_runs: list[tuple[int, Tensor]] = field(default_factory=list)  # guesses that were not taken, by position

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def rejected(self) -> "Stream | None":
        """Return the rejected guesses as a stream of their own, one after another behind the state at position 0."""
        states = torch.cat([self.states[:1], *(run for _, run in self.rejected_runs)])
        return Stream(self.call, self.first_layer, self.dtype, states) if self.rejected_runs else None

    @property
    def is_sealed(self) -> bool:
        return self.call.rpc.kind is CallKind.SEALED

    @property
    def opens_with_one_state(self) -> bool:
        return self.steps[:1] == [(0, 1)]

    @property
    def prompts(self) -> list[tuple[int, int]]:
        return [(start, end) for start, end in self.steps if end - start > 1 or start == 0]

    @property
    def fed_back(self) -> dict[int, int]:
        """Return the known plaintext: a request of one position carries the token that was just returned."""
        singles = (start for start, end in self.steps if end - start == 1)
        return {start: self.returned[start] for start in singles if start in self.returned}

    def known(self, closing: list[int]) -> Tensor:
        """Return the tokens that the provider knows anyway: its replies, and the template's `closing` before each."""
        tokens = torch.full((len(self),), NO_GUESS)
        for start, end in self.prompts:
            if end - start > len(closing) and (end in self.returned or self.end_layer is not None):
                tokens[end - len(closing) : end] = torch.tensor(closing)
        for position, token in self.fed_back.items():
            tokens[position] = token
        return tokens


def read_streams(log: Log, model: str, width: int) -> list[Stream]:
    """Return the streams of Converse calls. `linking` rebuilds the conversations that came as separate steps."""
    return [stream for call in log.calls(CallKind.CONVERSATION, model) for stream in _branches(log, call, width)]


def digests_of(log: Log, call: Call) -> list[bytes]:
    """Return the digests by which a ledger knows this call's requests, if it is part of a conversation."""
    return list(accumulate(log.requests(call), chain, initial=b""))[1:] if call.rpc.in_ledger else []


def group_by_key(streams: Sequence[Stream]) -> list[list[Stream]]:
    """Under one key, conversations open with the same states. The rest are pooled by layer and form."""
    groups: list[list[Stream]] = []
    openings: dict[tuple[int, int], tuple[Tensor, list[list[Stream]]]] = {}
    for stream in streams:
        opening = stream.states[None, :OPENING]
        known, members = openings.get(kind := (stream.first_layer, opening.shape[1]), (opening[:0], []))
        same = (cosine_similarity(known, opening, dim=-1) > SAME_OPENING).all(-1).nonzero()
        if len(same):
            members[int(same[0])].append(stream)
        else:
            groups.append([stream])
            openings[kind] = torch.cat([known, opening]), [*members, groups[-1]]
    pooled: dict[tuple[int, bool], list[Stream]] = {}
    for group in groups:
        if len(group) == 1:
            pooled.setdefault((group[0].first_layer, group[0].opens_with_one_state), []).extend(group)
    return [group for group in groups if len(group) > 1] + list(pooled.values())


def _branches(log: Log, call: Call, width: int) -> Iterator[Stream]:
    stream: Stream | None = None
    rows: list[Tensor] = []
    digest, guesses = b"", 0  # So many of the last rows are guesses.
    for record in log.records(call):
        if record.direction == "reply" and stream is not None and (reply := record.message()).HasField("token"):
            stream.returned.update(enumerate([reply.token, *reply.after_guesses], len(rows) - guesses))
        if record.direction != "request":
            continue
        request, digest = record.message(), chain(digest, record.body)
        try:
            states = unpack_as(request.states, "states", (None, width))
        except BadInput:
            break
        if request.start > len(rows) or (stream is None and request.route.enter > call.split):
            break
        if stream is None:
            end_layer = request.route.leave if request.route.HasField("leave") else None
            stream = Stream(call, request.route.enter, states.dtype, states, end_layer)
        _settle_guesses(stream, rows, guesses, request.taken)
        if request.start < len(rows):
            yield _finished(stream, rows)
            stream = rewound(stream, request.start)
        rows[request.start :], guesses = states, min(request.guesses, len(states) - 1)
        stream.steps.append((request.start, len(rows) - guesses))
        stream.digests.append(digest)
    if stream is not None:
        # No request says which of the last one's guesses were taken, so they all stay where they were sent.
        yield _finished(stream, rows)


def _settle_guesses(stream: Stream, rows: list[Tensor], guesses: int, taken: int) -> None:
    """Counts each guess that was taken as a step of its own. The others are moved out of `rows`."""
    first, end = len(rows) - guesses, len(rows) - max(guesses - taken, 0)
    stream.steps += [(position, position + 1) for position in range(first, end)]
    for position in range(end, len(rows)):
        stream.returned.pop(position + 1, None)
    if end < len(rows):
        stream.rejected_runs.append((end, torch.stack(rows[end:]).float()))
        del rows[end:]


def _finished(stream: Stream, rows: list[Tensor]) -> Stream:
    stream.states = torch.stack(rows).float()
    return stream


def rewound(stream: Stream, length: int) -> Stream:
    steps = [(start, min(end, length)) for start, end in stream.steps if start < length]
    returned = {position: token for position, token in stream.returned.items() if position < length}
    return replace(stream, steps=steps, returned=returned, digests=[], fork=length, rejected_runs=[])
