"""The open conversations. A step of one comes in its own Converse call, or with others' steps in a Decode call."""

import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from provider_node.log.calls import CallLog, note_together
from provider_node.service.decoder import Decoder
from provider_node.service.hooks import Hooks
from provider_node.service.quotas import Lease
from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.authenticator import Caller
from splitveil.wire.steps import FAILED, continues, end_of, joined, steps_in


@dataclass(eq=False)
class Conversation:
    caller: Caller
    note: CallLog
    route: wire.Route
    lease: Lease
    # It is random so that a client of a provider that was restarted cannot name another conversation by mistake.
    handle: int = field(default_factory=lambda: 1 + secrets.randbits(63))
    end: int = 0  # of the last step, without its guesses
    failure: Exception | None = None  # of a step that came in a Decode call
    busy: threading.Lock = field(default_factory=threading.Lock)  # Two steps at once would write over each other.

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


Steps = Sequence[tuple[int, wire.ConverseRequest]]  # each after its conversation's handle
Taken = dict[Conversation, wire.ConverseRequest]
Replies = dict[Conversation, wire.ConverseReply]


class Conversations:
    def __init__(self, decoder: Decoder, hooks: Hooks) -> None:
        self._decoder, self._hooks = decoder, hooks
        self._open: dict[int, Conversation] = {}

    @contextmanager
    def opened(self, conversation: Conversation) -> Iterator[Conversation]:
        self._open[conversation.handle] = conversation
        try:
            yield conversation
        finally:
            del self._open[conversation.handle]
            conversation.busy.acquire()  # Its cache is freed next, so a step must end first and none may follow.

    def step(self, conversation: Conversation, request: wire.ConverseRequest) -> wire.ConverseReply:
        """Answers a request that came in the conversation's own call, and has been logged."""
        with conversation.busy:
            conversation.raise_failure()
            opens = not conversation.end
            if not opens and not continues(request, conversation.end):
                conversation.note.check_room()  # A reply that has begun may end, and a new turn is refused.
            (reply,) = self._answer({conversation: request}, request.states).values()
            conversation.note("reply", reply)
        if opens:  # The log does without it, so that equal conversations leave equal rows.
            reply.conversation = conversation.handle
        return reply

    def decode(self, caller: Caller, request: wire.DecodeRequest, note_stray: CallLog) -> wire.DecodeReply:
        if not request.HasField("batch"):
            steps = [(step.conversation, step.request) for step in request.steps]
            replies = zip(steps, self._replies(caller, steps, note_stray), strict=True)
            return wire.DecodeReply(replies={handle: reply for (handle, _), reply in replies if reply is not None})
        batch, tokens = request.batch, list[int]()
        try:
            if request.steps:
                raise BadInput("a Decode call holds either a batch or separate steps")
            steps = list(zip(batch.conversations, steps_in(batch), strict=True))
        except BadInput:  # The provider has seen these states all the same.
            for each in (wire.ConverseRequest(states=batch.states), *(step.request for step in request.steps)):
                note_stray("request", each)
            raise
        for guesses, reply in zip(batch.guesses, self._replies(caller, steps, note_stray, batch.states), strict=True):
            tokens += [FAILED] * (1 + guesses) if reply is None else [reply.token, *reply.after_guesses]
        return wire.DecodeReply(tokens=tokens)

    def _replies(
        self, caller: Caller, steps: Steps, note_stray: CallLog, rows: wire.Tensor | None = None
    ) -> list[wire.ConverseReply | None]:
        """Each step is logged in its own conversation's call. One that fails has no reply, and ends that call."""
        taken: Taken = {}
        owners: list[Conversation | None] = []
        arrived, replies = time.time(), Replies()
        try:
            for handle, request in steps:
                own = self._open.get(handle)
                if own and own.caller == caller and not own.failure and own.busy.acquire(blocking=False):
                    taken[own] = request
                    owners.append(own)
                else:
                    note_stray("request", request)
                    owners.append(None)
            for batch in _alike(taken):
                replies |= self._answer_the_sound(batch, rows if len(batch) == len(steps) else None)
        finally:
            _log_and_release(taken, arrived, replies)
        return [replies.get(own) if own else None for own in owners]

    def _answer_the_sound(self, batch: Taken, rows: wire.Tensor | None = None) -> Replies:
        """A step can be repeated, so a batch that fails is run again step by step, and only the bad ones fail."""
        try:
            return self._answer(batch, rows or joined([request.states for request in batch.values()]))
        except Exception as error:
            if len(batch) == 1:
                next(iter(batch)).failure = error
                return {}
        return dict(pair for own in batch for pair in self._answer_the_sound({own: batch[own]}).items())

    def _answer(self, batch: Taken, rows: wire.Tensor) -> Replies:
        route, answered = next(iter(batch)).route, Replies()
        replies = self._decoder.answer(route, list(batch.values()), [own.lease for own in batch], rows)
        for (own, request), reply in zip(batch.items(), replies, strict=True):
            own.end = end_of(request)
            answered[own] = self._hooks.apply("token", own.caller.name, route.enter, request, reply)
        return answered


def _alike(taken: Taken) -> Iterable[Taken]:
    """Groups the steps that can run together, and fails those that do not belong in a Decode call."""
    alike: dict[tuple[int, str], Taken] = {}
    for own, request in taken.items():
        if continues(request, own.end) and not request.top and not own.route.HasField("leave"):
            alike.setdefault((own.route.enter, request.states.dtype), {})[own] = request
        else:
            own.failure = BadInput("a Decode call holds only the next steps of replies, which ask for a token")
    return alike.values()


def _log_and_release(taken: Taken, arrived: float, replies: Replies) -> None:
    """The requests and their replies go in one write, which takes as long as either would."""
    try:
        now = time.time()
        requests = [(own.note, arrived, "request", request) for own, request in taken.items()]
        note_together([*requests, *((own.note, now, "reply", reply) for own, reply in replies.items())])
    finally:
        for own in taken:
            own.busy.release()
