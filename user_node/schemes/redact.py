"""Each secret becomes one mask token. The user's side stack and last layers see the real text, and pick the token."""

from user_node.scheme import Scheme
from user_node.side import SideFinisher
from user_node.standin.masks import Masks
from user_node.training.distillation import NEEDS, DistillationTrainer

REDACT = Scheme(
    "redact",
    text_step=Masks,
    finisher=SideFinisher,
    trainer=DistillationTrainer,
    needs=NEEDS,
    proof="what the provider sees depends on a value marked <secret> only through its shape",
    about="Masks names, numbers and keys, and writes the reply on your machine, which has the real text.",
)
