"""The open conversations. A step of one comes in its own Converse call, or with others' steps in a Decode call."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from provider_node.log.database import Log
from provider_node.service.decoder import Decoder
from provider_node.service.quotas import Lease
from provider_node.service.sealed_call import Note
from splitveil.errors import BadInput
from splitveil.model.engine import Engine, Job
from splitveil.storage.limits import LOG
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.authenticator import Caller
from splitveil.wire.codec import continues, end_of


@dataclass(eq=False)
class Conversation:
    caller: Caller
    note: Note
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


class Conversations:
    def __init__(self, decoder: Decoder, engine: Engine, log: Log) -> None:
        self._decoder, self._engine, self._log = decoder, engine, log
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
                LOG.check(self._log.path.parent)  # A reply that has begun may end, and a new turn is refused.
            self._engine.start([job := self._job(conversation, request)])
            reply = self._decoder.reply(request, job)
            conversation.note("reply", reply)
        if opens:  # The log does without it, so that equal conversations leave equal rows.
            reply.conversation = conversation.handle
        return reply

    def decode(
        self, caller: Caller, steps: Sequence[wire.DecodeRequest.Step], note_stray: Note
    ) -> dict[int, wire.ConverseReply]:
        """Each step is logged in its own conversation's call. One that fails has no reply, and ends that call."""
        with ExitStack() as held:
            taken: list[tuple[Conversation, wire.ConverseRequest]] = []
            for step in steps:
                own = self._open.get(step.conversation)
                if own and own.caller == caller and not own.failure and own.busy.acquire(blocking=False):
                    held.callback(own.busy.release)
                    taken.append((own, step.request))
                else:
                    note_stray("request", step.request)
            with self._log.together():
                for own, request in taken:
                    own.note("request", request)
            started, answered = [], []
            for own, request in taken:
                with _failing(own):
                    if not continues(request, own.end) or request.top or own.route.HasField("leave"):
                        raise BadInput("a Decode call holds only the next steps of replies, which ask for a token")
                    started.append((own, request, self._job(own, request)))
            self._engine.start([job for _, _, job in started])
            for own, request, job in started:
                with _failing(own):
                    answered.append((own, self._decoder.reply(request, job)))
            with self._log.together():
                for own, reply in answered:
                    own.note("reply", reply)
        return {own.handle: reply for own, reply in answered}

    def _job(self, conversation: Conversation, request: wire.ConverseRequest) -> Job:
        job = self._decoder.job(request, conversation.route, conversation.lease)
        conversation.end = end_of(request)
        return job


@contextmanager
def _failing(conversation: Conversation) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The other conversations of the call go on.
        conversation.failure = error
