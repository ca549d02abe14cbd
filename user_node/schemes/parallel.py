"""The provider returns states, and the user's side stack and last layers pick the token.

Alone it hides nothing: the prompt goes as plain states, and each token is fed back. Behind `standin`, the side stack
sees the real values, and a reply to a conversation that has any is not fed back.
"""

from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.side import SideFinisher
from user_node.training.distillation import NEEDS, DistillationTrainer


class ParallelTrainer(DistillationTrainer):
    def replacement(self, span: list[int], rng: KeyedRandom) -> list[int]:
        """Return a random token, since a stand-in is some other word."""
        return [rng.randrange(self.client_model.chat.backend.get_vocab_size())]


PARALLEL = Scheme(
    "parallel",
    finisher=SideFinisher,
    trainer=ParallelTrainer,
    needs=NEEDS,
    about="Has the provider run the middle layers, and picks each token of the reply on your machine.",
)
