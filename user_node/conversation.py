"""The path that every scheme takes: text step, encoder, wire, and the text step undone."""

from collections.abc import Iterator
from functools import partial
from os.path import commonprefix
from pathlib import Path

from tokenizers.decoders import DecodeStream
from torch import Tensor

from splitveil.chat import Message, Rendering
from splitveil.codec import DTYPES
from splitveil.errors import BadInput, Fault
from splitveil.v1.provider_pb2 import Sampling
from user_node.draws import Draws
from user_node.keys import Key
from user_node.ledger import ConversationEntry, Ledger, MessageEntry, Placed
from user_node.marks import Marked, parse_marks
from user_node.remote import Line, Remote
from user_node.scheme import Scheme
from user_node.settings import ConversationSettings
from user_node.shared import Shared
from user_node.text import Outgoing
from user_node.transcript import Turn, append_turn

LONGEST_TOKEN = 32  # characters, on average, in even the most compressible message


class Conversation:
    def __init__(
        self,
        settings: ConversationSettings,
        scheme: Scheme,
        key: Key | None,
        draws: Draws,
        shared: Shared,
        remote: Remote,
        ledger: Ledger,
        transcript: Path,
    ) -> None:
        self.turns: list[Turn] = []
        self._settings, self._key, self._shared, self._remote = settings, key, shared, remote
        self._ledger, self._transcript = ledger, transcript
        self._text_step = scheme.start_text_step(settings.policy, draws)
        self._encoder = shared.engine.call(lambda: scheme.start_encoder(shared, key, draws))
        self._sampling = Sampling()
        if settings.temperature:
            seed = draws.child("sampling").getrandbits(63)
            self._sampling = Sampling(temperature=settings.temperature, top_p=settings.top_p, seed=seed)
        self._limit, self._limit_name = self._find_limit()
        # History stays as it was sent. Hiding it afresh would show the provider which of its words were secrets.
        self._history: list[Message] = []
        self._system = [self._hide("system", settings.system)] if settings.system else []
        self._cached: list[int] = []
        self._line: Line | None = None
        self._id: int | None = None
        self._broken = False

    def __enter__(self) -> "Conversation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._broken = True
        self._encoder.close()
        if self._line:
            self._line.close()

    def say(self, message: str) -> Turn:
        for _ in self.stream(message):
            pass
        return self.turns[-1]

    def stream(self, message: str) -> Iterator[str]:
        """The reply as it comes. A message that is refused raises here, with nothing sent."""
        if self._broken:
            raise Fault("this conversation has ended; start another")
        fresh = [*([] if self._history else self._system), self._hide("user", message)]
        history = self._history + [Message(role, outgoing.text) for role, _, outgoing in fresh]
        rendering = self._shared.chat.render(history)
        self._check_length(len(rendering.tokens))
        self._history = history
        self._record(fresh, rendering)
        return self._reply(fresh, rendering.tokens)

    def _hide(self, role: str, message: str) -> tuple[str, Marked, Outgoing]:
        marked = parse_marks(message)
        if not marked.text.strip():
            raise BadInput(f"a {role} message is empty")
        # Detectors are slow, so a message that could never fit does not reach them.
        if len(marked.text) > LONGEST_TOKEN * self._limit:
            raise BadInput(f"a message of {len(marked.text)} characters is past {self._limit_name}")
        if (count := len(self._shared.chat.encode(marked.text))) > 1.25 * self._limit:
            self._check_length(count)
        return role, marked, self._shared.engine.call(lambda: self._text_step.hide(marked))

    def _find_limit(self) -> tuple[int, str]:
        context = self._shared.offer.context
        room = context - self._encoder.position(0)
        if self._key and (length := self._key.recipe.length) < room:
            further = f"`splitveil train {self._key.recipe.scheme} --length N --steps {2 * self._key.done}`"
            return length, f"the {length} tokens that the key was trained for ({further} trains it for more)"
        return room, f"the model's context of {context} positions"

    def _check_length(self, count: int) -> None:
        if count > self._limit:
            raise BadInput(
                f"the conversation would have {count} tokens, past {self._limit_name}; this turn was not sent"
            )

    def _record(self, fresh: list[tuple[str, Marked, Outgoing]], rendering: Rendering) -> None:
        if self._id is None:
            entry = ConversationEntry(settings=self._settings, model=self._shared.offer.model, split=self._shared.split)
            if self._key:
                entry.key, entry.recipe = self._key.id, self._key.recipe
            self._id = self._ledger.add_conversation(entry)
        for number, (role, marked, outgoing) in enumerate(fresh, len(self._history) - len(fresh)):
            tokens = [
                Placed(self._encoder.position(index), token, place.start, place.end)
                for index, (token, place) in enumerate(zip(rendering.tokens, rendering.places, strict=True))
                if place and place.message == number
            ]
            message = MessageEntry(turn=len(self.turns), role=role, real=marked.text, sent=outgoing.text, tokens=tokens)
            message.swaps, message.marked = list(outgoing.swaps), list(marked.secret)
            self._ledger.add_message(self._id, message)

    def _reply(self, fresh: list[tuple[str, Marked, Outgoing]], tokens: list[int]) -> Iterator[str]:
        chat, restorer, decoder = self._shared.chat, self._text_step.restorer(), DecodeStream(skip_special_tokens=True)
        warnings = [warning for *_, outgoing in fresh for warning in outgoing.warnings]
        placed: list[Placed] = []
        sent, shown, finish = "", "", "interrupted"
        try:
            for token in self._generate(tokens):
                piece = decoder.step(chat.backend, token) or ""
                position = self._encoder.position(len(tokens) + len(placed))
                placed.append(Placed(position, token, len(sent), len(sent) + len(piece)))
                sent += piece
                if piece := restorer.feed(piece):
                    shown += piece
                    yield piece
            finish = "stop" if len(self._cached) == len(tokens) + len(placed) else "length"
            if finish == "length" and len(placed) < self._settings.max_new_tokens:
                warnings.append(f"The reply was cut at {self._limit_name}.")
        finally:
            whole = chat.decode([each.token for each in placed], skip_special=True)
            last = restorer.feed(whole[len(sent) :]) + restorer.finish()
            self._broken = finish == "interrupted"
            self._close_turn(fresh, whole, shown + last, placed, finish, warnings + restorer.warnings())
        if last:
            yield last

    def _generate(self, prompt: list[int]) -> Iterator[int]:
        assert self._id is not None
        self._line = self._line or self._remote.converse(self._encoder.layer)
        tokens = list(prompt)
        # A template may rewrite earlier turns, and a reply may tokenize differently when it is read back.
        kept = len(commonprefix([self._cached, tokens[:-1]])) if self._encoder.causal else 0  # noqa: RUF071
        while len(tokens) <= self._limit and len(tokens) - len(prompt) < self._settings.max_new_tokens:
            start = self._encoder.position(kept) if kept else 0
            record = partial(self._ledger.add_request, self._id, len(self.turns), start, tokens[kept:])
            token = self._line.next_token(
                start, self._narrowed(self._encoder.encode(tokens, kept)), self._sampling, record
            )
            self._cached, kept = list(tokens), len(tokens)
            if token in self._shared.offer.stop_tokens:
                return
            tokens.append(token)
            yield token

    def _narrowed(self, states: Tensor) -> Tensor:
        return states.to(DTYPES[self._settings.wire]) if self._settings.wire else states

    def _close_turn(
        self,
        fresh: list[tuple[str, Marked, Outgoing]],
        sent: str,
        shown: str,
        placed: list[Placed],
        finish: str,
        warnings: list[str],
    ) -> None:
        assert self._id is not None
        number, (_, marked, outgoing) = len(self.turns), fresh[-1]
        swaps = [
            (swap.kind, real.text[slice(*swap.real)], hidden.text[slice(*swap.sent)])
            for _, real, hidden in fresh
            for swap in hidden.swaps
        ]
        self.turns.append(Turn(number, marked.text, shown, outgoing.text, sent, finish, swaps, warnings))
        self._history.append(Message("assistant", sent))
        reply = MessageEntry(turn=number, role="assistant", real=shown, sent=sent, tokens=placed)
        self._ledger.add_message(self._id, reply)
        append_turn(self._transcript, self._settings, self.turns[-1])
