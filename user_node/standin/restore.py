"""Putting the real values back into a streamed reply."""

import re
from collections.abc import Collection

from user_node.standin.derived import Figures
from user_node.standin.spelling import joined
from user_node.standin.vault import Vault
from user_node.text import Restorer

# No word or number goes on across these, so the text up to one can be judged.
_UP_TO_LAST_BREAK = re.compile(r".*[\s，。、！？]", re.DOTALL)
_LONGEST_STAND_IN = 80
_LIST_MARKER_BEFORE = re.compile(r"(?:\A|\n) {0,4}\Z")
_LIST_MARKER_AFTER = re.compile(r"[.)] ")


class StandInRestorer(Restorer):
    def __init__(self, vault: Vault, figures: Figures, stand_ins: Collection[str]) -> None:
        self._stand_ins = stand_ins
        self._vault = vault
        self._figures = figures
        self._reply = ""
        self._shown = 0
        self._unrestored: list[str] = []
        self._ambiguous: dict[str, None] = {}

    def feed(self, piece: str) -> str:
        self._reply += piece
        if not self._vault.real_of:
            return self._restore(len(self._reply), more_to_come=False)
        settled = _UP_TO_LAST_BREAK.match(self._reply, len(self._reply) - len(piece))
        return self._restore(settled.end(), more_to_come=True) if settled else ""

    def finish(self) -> str:
        return self._restore(len(self._reply), more_to_come=False)

    def warnings(self) -> list[str]:
        left = [
            f"{n} in the reply was left as it is, but may be a stand-in for a hidden number" for n in self._ambiguous
        ]
        if self._ends_inside_a_stand_in():
            left.append("the reply ends in what may be part of a stand-in, which could not be restored")
        return left + self._figures.flags("".join(self._unrestored))

    def _restore(self, end: int, *, more_to_come: bool) -> str:
        matches, decided = self._vault.real_of.scan(self._reply, self._shown, end, more_to_come=more_to_come)
        shown = []
        for start, stop, entry in matches:
            written = self._reply[start:stop]
            if joined(written) in self._vault.ambiguous or self._may_number_a_list(start, stop):
                self._ambiguous[written] = None
                continue
            shown += [self._reply[self._shown : start], entry.translate(written)]
            self._unrestored += [shown[-2], "_"]
            self._shown = stop
        shown.append(self._reply[self._shown : decided])
        self._unrestored.append(shown[-1])
        self._shown = decided
        return "".join(shown)

    def _ends_inside_a_stand_in(self) -> bool:
        tail = "".join(self._unrestored)[-_LONGEST_STAND_IN:].casefold()
        endings = {tail[word.start() :] for word in re.finditer(r"\b\w", tail) if len(tail) - word.start() > 2}
        return any(each.casefold().startswith(ending) for each in self._stand_ins for ending in endings)

    def _may_number_a_list(self, start: int, end: int) -> bool:
        return bool(
            end - start == 1
            and _LIST_MARKER_BEFORE.search(self._reply, max(0, start - 5), start)
            and _LIST_MARKER_AFTER.match(self._reply, end)
        )
