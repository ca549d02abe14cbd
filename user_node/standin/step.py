"""One conversation's stand-ins. The order of the steps in `hide` is what the guarantee rests on."""

from datetime import timedelta

from user_node.draws import Draws
from user_node.marks import Marked
from user_node.standin.derived import Figures
from user_node.standin.detect import Detector
from user_node.standin.hiding import Hiding
from user_node.standin.ner import Tagger, run_model
from user_node.standin.policy import Policy
from user_node.standin.restore import StandInRestorer
from user_node.standin.vault import Vault
from user_node.standin.watchlist import Watchlist
from user_node.text import Outgoing, Restorer, TextStep

ALREADY_SENT = "a marked value, or part of one, has also been sent unhidden in this conversation; the provider has it"


class StandIns(TextStep):
    blind = True

    def __init__(self, policy: Policy, draws: Draws, tagger: Tagger = run_model) -> None:
        self._detector = Detector(policy, tagger)
        self._vault = Vault(draws, _date_offset(draws.child("date offset"), strict=policy.base == "strict"))
        self._watchlist = Watchlist()
        self._figures = Figures()
        self._sent_as_written = ""
        self._stand_ins: set[str] = set()

    def hide(self, message: Marked) -> Outgoing:
        work = Hiding(message, self._vault.copy(), self._watchlist.copy())
        work.swap_marked_and_recurring()
        work.swap_detected(self._detector)
        draft, unswapped = work.draft(), work.unswapped()
        work.remember_glued(draft)
        sent_as_written = "\n.....\n".join([self._sent_as_written, *unswapped])  # too wide a gap for a match to span
        warnings = [ALREADY_SENT] * work.marks_any_of(sent_as_written) + list(work.warnings)
        outgoing = Outgoing(draft.text, draft.swaps, tuple(warnings))
        # Nothing is kept until here, so a message that is refused leaves no trace.
        self._figures = self._figures.after(outgoing, unswapped)
        self._vault, self._watchlist, self._sent_as_written = work.vault, work.watchlist, sent_as_written
        self._stand_ins |= {outgoing.text[slice(*swap.sent)] for swap in outgoing.swaps}
        return outgoing

    def restorer(self) -> Restorer:
        return StandInRestorer(self._vault, self._figures, self._stand_ins)


def _date_offset(draws: Draws, *, strict: bool) -> timedelta:
    days = draws.randint(-3650, 3650) if strict else draws.randint(-365, 364)
    return timedelta(days, seconds=draws.randrange(86_400))
