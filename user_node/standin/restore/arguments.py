"""Restoring a tool's arguments. A tool acts on what it is given, so here a doubt is a failure."""

from splitveil.errors import Fault
from user_node.messages.json_text import opens_json, strings_in, unescaped
from user_node.messages.literals import Quoting, is_json
from user_node.messages.spans import Span, overlapping
from user_node.messages.view import View
from user_node.pacing import cached_property
from user_node.standin.restore.restorer import StandInRestorer
from user_node.standin.text.matcher import Match


class NotRestored(Fault):
    def __init__(self, cause: str) -> None:
        super().__init__(f"a tool call was withheld, since its arguments {cause}; ask again")


class ArgumentsRestorer(StandInRestorer):
    """It holds everything back until the arguments are whole, and then raises `NotRestored` if they are in doubt."""

    def feed(self, piece: str) -> str:
        self.written += piece
        return ""

    def finish(self) -> str:
        if not self._originals:
            self.restored = self.written
            return self.restored
        self._restore(view := View(self.written), more_to_come=False)
        if self._ambiguous:
            raise NotRestored("hold a stand-in that may mean more than one thing")
        is_valid = is_json(self.written)
        is_cut = opens_json(self.written) and not is_valid and self._ends_inside_a_stand_in()
        if is_cut or self._sent.remnants.within(view.text, self._known):
            raise NotRestored("hold what looks like a stand-in that the model cut short or misspelt")
        if is_valid and not is_json(self.restored):
            raise NotRestored("would not be valid JSON with the real values")
        return self.restored

    def _real_value(self, view: View, match: Match) -> str | None:
        text, (start, end) = self.written, view.in_source(match)
        if not opens_json(text):
            quoted = self._sent.quotations.real(text[:start], text[start:end], text[end:])
            return quoted or super()._real_value(view, match)
        for first, last in overlapping(self._strings, start, end):
            parts = text[max(first, start - 400) : start], text[start:end], text[end : min(last, end + 400)]
            if first <= start and end <= last and (quoted := self._sent.quotations.real(*_plain(parts))):
                return Quoting.DOUBLE.escape(quoted)
        return super()._real_value(view, match)

    @cached_property
    def _strings(self) -> list[Span]:
        return strings_in(self.written)


def _plain(parts: tuple[str, ...]) -> list[str]:
    return [unescaped(part).text for part in parts]
