"""What a message that was sent before means for later ones. It depends on no other, so it is worked out once."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from user_node.messages.spans import Edited, Located
from user_node.pacing import paced
from user_node.rng import KeyedRandom
from user_node.standin.core.draft import Draft, State
from user_node.standin.core.generator import StandInGenerator
from user_node.standin.core.substitutes import Substitutes
from user_node.standin.core.watchlist import Watchlist
from user_node.standin.kinds import DATES, Kind
from user_node.standin.text.calendar import Calendar
from user_node.standin.text.dates import as_date


class Earlier:
    """Requests share it, so nothing may change its tables. Those of a reply hold only the values that were restored."""

    def __init__(self, draft: Draft, new_watchlist: Callable[[], Watchlist]) -> None:
        self.marked, self.detected = new_watchlist(), new_watchlist()
        self._draft = draft = draft.again(draft.state)
        self._pairs: dict[tuple[str, str, Kind], None] = {}
        self._substitutes: dict[bool, Substitutes] = {}
        self._learnt: dict[tuple[bool, date], Calendar] = {}
        values = {(draft.at(span), each.kind, each.origin): None for span, each in draft.chosen.items()}
        for value, kind, origin in paced(list(values)):
            if origin == "marked":
                self.marked.add_marked(value, kind)
            elif origin != "look-alike":
                self.detected.add_detected(value, kind, recurring=origin == "recurring")
        for span, choice in draft.chosen.items():
            if choice.origin == "marked" or (choice.origin, choice.kind) == ("detected", Kind.CODE):
                watch_as_written(self.marked, draft, span)
        if draft.state != State.REPLY:
            self._pairs = {(draft.at(span), each.stand_in, each.kind): None for span, each in draft.chosen.items()}
            for span, stand_in in paced(draft.full_names()):
                self.detected.add_detected(draft.at(span), Kind.PERSON, recurring=True)
                self._pairs[draft.at(span), stand_in, Kind.PERSON] = None
        dates = [written for real, _, kind in self._pairs if kind == Kind.PAST_DATE and (written := as_date(real))]
        self._dates = dates[max((at for at, each in enumerate(dates) if "year" in each.fields), default=0) :]

    def read_dates(self, calendar: Calendar) -> None:
        if self._draft.state == State.REPLY:
            return
        if (key := (calendar.day_first, calendar.clock)) not in self._learnt:
            learn_dates(learnt := replace(calendar, stated=None), self._draft)
            self._learnt[key] = learnt
        learnt = self._learnt[key]
        calendar.day_first, calendar.stated = learnt.day_first, learnt.stated or calendar.stated
        for written in self._dates:
            calendar.year = day.year if (day := calendar.read(written)) else calendar.year

    def substitutes(self, calendar: Calendar) -> Substitutes:
        """Gives its pairs, with a generator that avoids its words and draws nothing."""
        if calendar.day_first not in self._substitutes:
            substitutes = Substitutes(StandInGenerator(KeyedRandom(b"")), replace(calendar))
            substitutes.generator.avoid(self._draft.unswapped() if self._draft.state != State.REPLY else ())
            for pair in paced(list(self._pairs)):
                substitutes.adopt(*pair)
            self._substitutes[calendar.day_first] = substitutes
        return self._substitutes[calendar.day_first]


def watch_as_written(watchlist: Watchlist, draft: Draft, span: Located) -> None:
    """What looks like an escape may be the value's own characters, and may come again where it is read as such."""
    written = draft.message.text[slice(*draft.view.in_source(span))]
    if written != draft.at(span) and re.search(r"[\\%&]", written):
        watchlist.add_marked(written, Kind.CODE)


def learn_dates(calendar: Calendar, draft: Draft) -> None:
    unread = [span for span, choice in draft.chosen.items() if choice.kind not in DATES - {Kind.DATE}]
    calendar.learn(Edited(draft.text, [(*span, "_") for span in unread]).text)


def note_year(calendar: Calendar, value: str, kind: Kind) -> None:
    if kind == Kind.PAST_DATE and (written := as_date(value)) and (day := calendar.read(written)):
        calendar.year = day.year
