"""One message on its way out: its decoded view, and the stand-ins chosen for it so far."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from enum import IntEnum
from typing import Any, TypeVar

from user_node.messages.marks import Marked
from user_node.messages.spans import Edited, Located, Span, gaps
from user_node.messages.view import View
from user_node.standin.core.index import WordIndex
from user_node.standin.kinds import Choice, Found, Kind, Origin
from user_node.standin.text.spelling import core
from user_node.text import Outgoing, Swap

Result = TypeVar("Result")


class State(IntEnum):
    """This is how much may still change in a message. Each state allows what those before it do."""

    REPLY = 0  # The model wrote it, so it has no say in what happens to other messages.
    FINAL = 1
    SENT = 2  # Only text that could be mistaken for a stand-in is still swapped.
    SEEN = 3  # It was sent in other company, so values that have been hidden since are swapped too.
    NEW = 4


class Draft:
    """Its spans are in the view unless they are a `Choice`'s."""

    def __init__(self, message: Marked, choices: Sequence[Choice] = (), state: State = State.NEW) -> None:
        self.message, self.state = message, state
        self.warnings: dict[str, None] = {}
        self.models_own: list[Span] = []  # In a reply that was edited, these go back as the model wrote them.
        self.restored: list[Found] = []  # In such a reply, these were restored.
        self._earlier = choices
        self.decode()

    def decode(self, also_opaque: Iterable[Span] = ()) -> None:
        marks = [] if self._earlier else [self._stripped(span) for span in self.message.secret]
        marks = [span for span in marks if span.start < span.end]
        earlier = [Span(each.start, each.end) for each in self._earlier]
        self.view = view = View(self.message.text, [*marks, *earlier, *also_opaque])
        self.text = view.text
        self.secret = {view.from_source(span): span for span in marks}
        self.public = sorted(map(view.from_source, self.message.public))
        self.chosen = {view.from_source(each): each for each in self._earlier}
        self._remembered: dict[Hashable, Any] = {}

    def again(self, state: State) -> "Draft":
        """Gives this message as a later request finds it. The two share what they remember until either changes."""
        twin = copy(self)
        twin.state, twin.chosen, twin.warnings = state, dict(self.chosen), dict(self.warnings)
        twin._earlier, twin.secret, twin.models_own, twin.restored = self.choices(), {}, [], []
        if self.models_own:
            twin._remembered = {}
        return twin

    def remember(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """`work` runs once for as long as the choices stay. `key` holds whatever else it depends on but the policy."""
        if key not in self._remembered:
            self._remembered[key] = work()
        result: Result = self._remembered[key]
        return result

    def at(self, span: Located) -> str:
        return self.text[span.start : span.end]

    def choose(self, place: Found, stand_in: str, origin: Origin) -> None:
        span = Span(place.start, place.end)
        source = self.secret.get(span) or self.view.in_source(span)
        replaced = self.view.unquoted[slice(*self.view.in_unquoted(span))]
        sent = self.view.encoding(span).write(stand_in, replaced)
        inner = core(stand_in)
        if origin != "marked" and inner != slice(0, len(stand_in)):
            # Punctuation around a stand-in is not restored with it, so it stays as it was written.
            start, end = self.view.in_source(Span(span.start + inner.start, span.end - len(stand_in) + inner.stop))
            written = self.view.encoding(span).write(stand_in[inner], replaced)
            sent = self.message.text[source.start : start] + written + self.message.text[end : source.end]
        self.chosen[span] = Choice(*source, place.kind, stand_in, sent, origin)
        self._remembered = {}

    def unchoose(self, span: Span) -> None:
        del self.chosen[span]
        self._remembered = {}

    def kept(self) -> list[Span]:
        """Gives what is sent as written, whatever it holds."""
        return sorted([*self.public, *self.models_own])

    def gaps(self, also: Iterable[Located] = ()) -> list[Span]:
        return gaps(Span(0, len(self.text)), [*self.chosen, *self.secret, *also])

    def unswapped(self) -> list[str]:
        return self.remember("unswapped", lambda: [self.at(span) for span in self.gaps()])

    def index(self) -> WordIndex:
        """It covers what is neither swapped nor the model's own."""
        return self.remember("index", lambda: WordIndex(self.text, self.gaps(self.models_own)))

    def with_stand_ins(self) -> Edited:
        return Edited(self.text, [(*span, choice.stand_in) for span, choice in self.chosen.items()])

    def choices(self) -> list[Choice]:
        return self.remember("choices", lambda: sorted(self.chosen.values()))

    def full_names(self) -> list[tuple[Span, str]]:
        """Gives names whose words were swapped one by one, each with its whole stand-in."""
        runs: list[list[Span]] = []
        for span in sorted(span for span, choice in self.chosen.items() if choice.kind == Kind.PERSON):
            if runs and self.text[runs[-1][-1].end : span.start] == " ":
                runs[-1].append(span)
            else:
                runs.append([span])
        return [
            (Span(run[0].start, run[-1].end), " ".join(self.chosen[span].stand_in for span in run))
            for run in runs
            if 1 < len(run) <= 4
        ]

    def sent(self) -> Edited:
        edits = ((each.start, each.end, each.sent) for each in self.chosen.values())
        return self.remember("sent", lambda: Edited(self.message.text, edits))

    def outgoing(self) -> Outgoing:
        sent = self.sent()
        kinds = (each.kind.value for each in self.choices())
        swaps = self.remember("swaps", lambda: tuple(map(Swap, kinds, sent.old, sent.new)))
        return Outgoing(sent.text, swaps, tuple(self.warnings))

    def _stripped(self, span: Span) -> Span:
        value = self.message.text[span.start : span.end]
        return Span(span.end - len(value.lstrip()), span.start + len(value.rstrip()))
