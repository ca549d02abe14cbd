"""The path that every scheme takes: text step, generation, and the text step undone."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from tokenizers.decoders import DecodeStream

from splitveil.chat import Rendering
from splitveil.errors import BadInput, Fault
from user_node.draws import Draws
from user_node.generation import Generation
from user_node.keys import Key
from user_node.ledger import ConversationEntry, Ledger, MessageEntry
from user_node.marks import Marked, parse_marks
from user_node.prompt import MASK, Placed, Prompt, Said, placed_in, render
from user_node.remote import Remote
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
        self._settings, self._key, self._shared = settings, key, shared
        self._ledger, self._transcript = ledger, transcript
        self._text_step = scheme.start_text_step(settings.policy, draws)
        self._generation = Generation(settings, scheme, key, draws, shared, remote)
        self._limit, self._limit_name = self._find_limit(bool(scheme.trainer and scheme.trainer.bounded))
        # History stays as it was sent. Hiding it afresh would show the provider which of its words were secrets.
        self._history: list[Said] = []
        self._system = [self._hide("system", settings.system)] if settings.system else []
        self._id: int | None = None
        self._broken = False

    def __enter__(self) -> "Conversation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._broken = True
        self._generation.close()

    def say(self, message: str) -> Turn:
        for _ in self.stream(message):
            pass
        return self.turns[-1]

    def stream(self, message: str) -> Iterator[str]:
        """The reply as it comes. A message that is refused raises here, with nothing sent."""
        if self._broken:
            raise Fault("this conversation has ended; start another")
        fresh = [*([] if self._history else self._system), self._hide("user", message)]
        history = self._history + [Said(role, marked.text, outgoing) for role, marked, outgoing in fresh]
        prompt, rendering = render(history, self._shared.chat)
        self._check_length(self._generation.length(prompt))
        self._generation.open_turn(prompt)
        self._history = history
        self._record(fresh, rendering)
        return self._reply(fresh, prompt)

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

    def _find_limit(self, bounded: bool) -> tuple[int, str]:
        context = self._shared.offer.context
        room = context - self._generation.encoder.position(0)
        if bounded and self._key and (length := self._key.recipe.length) < room:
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
            placed = placed_in(rendering, number)
            tokens = [each._replace(position=self._generation.place(each.position)) for each in placed]
            message = MessageEntry(turn=len(self.turns), role=role, real=marked.text, sent=outgoing.text, tokens=tokens)
            message.swaps, message.marked = list(outgoing.swaps), list(marked.secret)
            self._ledger.add_message(self._id, message)

    def _reply(self, fresh: list[tuple[str, Marked, Outgoing]], prompt: Prompt) -> Iterator[str]:
        assert self._id is not None
        chat, restorer, decoder = self._shared.chat, self._text_step.restorer(), DecodeStream(skip_special_tokens=True)
        warnings = [warning for *_, outgoing in fresh for warning in outgoing.warnings]
        generation, start = self._generation, len(prompt.tokens)
        room = min(self._settings.max_new_tokens, self._limit - generation.length(prompt) + 1)
        placed: list[Placed] = []
        sent, shown, finish = "", "", "interrupted"
        try:
            for token in islice(generation.tokens(partial(self._ledger.add_request, self._id, len(self.turns))), room):
                piece = decoder.step(chat.backend, token) or ""
                placed.append(Placed(generation.place(start + len(placed)), token, len(sent), len(sent) + len(piece)))
                sent += piece
                if piece := restorer.feed(piece):
                    shown += piece
                    yield piece
            finish = "stop" if len(placed) < room else "length"
            if finish == "length" and room < self._settings.max_new_tokens:
                warnings.append(f"The reply was cut at {self._limit_name}.")
        finally:
            whole = chat.decode([each.token for each in placed], skip_special=True)
            last = restorer.feed(whole[len(sent) :]) + restorer.finish()
            self._broken = finish == "interrupted"
            said = Said("assistant", shown + last, Outgoing(whole))
            if not generation.feeds_back:
                said = Said.withheld(said.real)
                placed = [Placed(generation.place(start), chat.encode(MASK)[-1], 0, len(MASK))]
            self._close_turn(fresh, said, placed, finish, warnings + restorer.warnings())
        if last:
            yield last

    def _close_turn(
        self,
        fresh: list[tuple[str, Marked, Outgoing]],
        reply: Said,
        placed: list[Placed],
        finish: str,
        warnings: list[str],
    ) -> None:
        assert self._id is not None
        number, (_, marked, outgoing), sent = len(self.turns), fresh[-1], reply.outgoing.text
        swaps = [
            (swap.kind, real.text[slice(*swap.real)], hidden.text[slice(*swap.sent)])
            for _, real, hidden in fresh
            for swap in hidden.swaps
        ]
        self.turns.append(Turn(number, marked.text, reply.real, outgoing.text, sent, finish, swaps, warnings))
        self._history.append(reply)
        entry = MessageEntry(turn=number, role="assistant", real=reply.real, sent=sent, tokens=placed)
        entry.swaps = list(reply.outgoing.swaps)
        self._ledger.add_message(self._id, entry)
        append_turn(self._transcript, self._settings, self.turns[-1])
