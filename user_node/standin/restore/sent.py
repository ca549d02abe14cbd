"""What a request's restorers need to know of its texts. A reply may have many, so each thing is worked out once."""

from collections.abc import Callable
from datetime import date

from user_node.pacing import cached_property
from user_node.standin.core.draft import Draft, State
from user_node.standin.core.pseudonymizer import Pseudonymizer
from user_node.standin.kinds import Kind
from user_node.standin.restore.derived import SentNumbers
from user_node.standin.restore.quotations import Quotations
from user_node.standin.restore.remnants import Remnants
from user_node.standin.restore.reply_dates import ReplyDates


class SentTexts:
    def __init__(self, pseudonymizer: Pseudonymizer, is_anothers: Callable[[date], bool] = lambda day: False) -> None:
        self._drafts, self.originals = pseudonymizer.drafts, pseudonymizer.originals
        self._written = [draft for draft in self._drafts if draft.state != State.REPLY]
        self.stand_ins: dict[tuple[Kind, str], None] = {}
        for draft in self._written:
            self.stand_ins |= _stand_ins(draft)
        self.dates = ReplyDates(self._drafts, pseudonymizer.calendar, is_anothers)
        self.quotations = Quotations(self._drafts)
        self.numbers = SentNumbers(self._written)

    @cached_property
    def remnants(self) -> Remnants:
        return Remnants(self._drafts)


def _stand_ins(draft: Draft) -> dict[tuple[Kind, str], None]:
    return draft.remember("stand-ins", lambda: {(each.kind, each.stand_in): None for each in draft.chosen.values()})
