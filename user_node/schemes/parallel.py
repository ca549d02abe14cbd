"""The provider returns states, and the user's side stack and last layers pick the token.

Alone it hides nothing: the prompt goes as plain states, and each token is fed back. Behind `standin`, the side stack
sees the real values, and a reply to a conversation that has any is not fed back.
"""

from user_node.distilling import NEEDS, Distiller
from user_node.draws import Draws
from user_node.scheme import Scheme
from user_node.side import SideFinisher


class ParallelTrainer(Distiller):
    def in_place_of(self, span: list[int], draws: Draws) -> list[int]:
        """Some other word, as a stand-in is."""
        return [draws.randrange(self.shared.chat.backend.get_vocab_size())]


PARALLEL = Scheme("parallel", finisher=SideFinisher, trainer=ParallelTrainer, needs=NEEDS)
