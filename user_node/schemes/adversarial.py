"""The model is trained against an inverter, in alternating steps. The user then runs its first layers unchanged.

The model minimises its next-token loss less the adversary's loss. That the adversary fails proves little, since a
provider would fit a new inverter once the model is frozen.
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from splitveil.model.inverter import Inverter, fitting_rows, token_codes
from splitveil.model.sampled_softmax import sampled_softmax_loss
from splitveil.model.slice import ModelSlice
from splitveil.model.weights import layer_weights
from user_node import noises, training
from user_node.needs import trained_for
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.training.keys import TrainingConfig
from user_node.training.model_trainer import ModelTrainer

ADVERSARY = "rival"  # the name that checkpoints store the inverter's weights under
NEGATIVES = 2048
LOGIT_SCALE = 8.0  # With more, an inverter that reads everything leaves the model no gradient.
WARM_START_TOKENS = 6000


class AdversarialTrainer(ModelTrainer):
    steps, learning_rate = 160, 3e-4

    class Options(training.Options):
        batch: int = Field(default=2, ge=1)
        weight: float = Field(default=0.8, ge=0)  # of the inverter's loss

    options: Options

    @classmethod
    def draw(cls, stack: ModelSlice, config: TrainingConfig, rng: KeyedRandom) -> dict[str, Tensor]:
        adversary = torch.zeros(stack.width + 1, stack.embeddings.shape[1], device=stack.device)
        return layer_weights(stack, 0, stack.depth) | {ADVERSARY: adversary}

    def prepare(self) -> None:
        self.codes = token_codes(self.stack.embeddings)
        if not self.key.done:
            rows = fitting_rows(self.corpus, self.chat, self.stack.vocabulary, WARM_START_TOKENS, self.stack.context)
            states = self.stack.encode(rows, self.split)[:, 1:].flatten(0, 1)
            fitted = Inverter.fit(self.codes, states, rows[:, 1:].flatten())
            self.key.tensors[ADVERSARY].copy_(torch.cat([fitted.weights, fitted.bias[None]]))

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        rows, adversary = self.rows(self.corpus, rng), self.key.tensors[ADVERSARY]
        if step % 2:
            with torch.no_grad():
                states = self.stack.encode(rows[:, :-1], self.split)
            return self._inversion_loss(adversary, states, rows[:, :-1], rng)
        states = self.stack.encode(rows[:, :-1], self.split)
        inversion = self._inversion_loss(adversary.detach(), states, rows[:, :-1], rng)
        # Past a blind guess's loss there is nothing more to hide, and the term would only wreck the model.
        return self.next_token_loss(states, rows) - self.options.weight * inversion.clamp_max(math.log(NEGATIVES))

    def metrics(self) -> dict[str, float]:
        rows = self.corpus.rows(self.chat, 8, self.key.config.length, self.key.rng()).to(self.stack.device)
        adversary = self.key.tensors[ADVERSARY]
        read = Inverter(self.codes, adversary[:-1], adversary[-1]).read(self.stack.encode(rows, self.split))
        return {"read by the inverter that it was trained against": float((read == rows.cpu()).float().mean())}

    def _inversion_loss(self, adversary: Tensor, states: Tensor, tokens: Tensor, rng: KeyedRandom) -> Tensor:
        negatives = (len(self.codes) * noises.uniform(rng, NEGATIVES)).long()
        read = normalize(Inverter(self.codes, adversary[:-1], adversary[-1]).project(states), dim=-1).flatten(0, 1)
        return sampled_softmax_loss(LOGIT_SCALE * read, self.codes, tokens.flatten(), negatives)


ADVERSARIAL = Scheme(
    "adversarial",
    model_trainer=AdversarialTrainer,
    needs=(trained_for("adversarial"),),
    about="Uses a model that the provider trained to make its first layers' output hard to read.",
)
