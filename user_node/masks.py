"""A text step that hides what `standin` would, with one mask for each span."""

from user_node.draws import Draws
from user_node.marks import Marked
from user_node.prompt import MASK
from user_node.standin.draft import Draft, Replacement
from user_node.standin.kinds import Found, Kind
from user_node.standin.policy import Policy
from user_node.standin.step import StandIns
from user_node.text import Outgoing, TextStep


class Masks(TextStep):
    blind = True

    def __init__(self, policy: Policy, draws: Draws) -> None:
        self._stand_ins = StandIns(policy, draws)

    def hide(self, message: Marked) -> Outgoing:
        found = self._stand_ins.hide(message)
        draft = Draft(message.text, [Replacement(Found(*swap.real, Kind(swap.kind)), MASK) for swap in found.swaps])
        return Outgoing(draft.text, draft.swaps, found.warnings)
