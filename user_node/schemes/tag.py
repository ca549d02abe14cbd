"""A private copy of the shared layers that, behind a secret tag, shows an inverter a secret random target.

It is trained first to fool the inverter on tagged rows while staying true on the rest, and then for next tokens
as well, through the provider's gradients. One term is not in the paper: tagged states are anchored near the plain
ones, without which a key needs far longer to become useful.
"""

import random

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from splitveil.inverter import Inverter, fitting_rows, token_codes
from user_node.draws import Draws
from user_node.encoder import Encoder
from user_node.keys import Key, Recipe
from user_node.remote import Remote
from user_node.scheme import Scheme
from user_node.shared import Shared
from user_node.training import Trainer

TAG_LENGTH = 10
LOCAL_STEPS = 30
SHORT_ROW, FULL_ROW_EVERY = 96, 4
UNTAGGED_LENGTH = 48
INVERTER_TOKENS = 12_000
SOFT_CHOICES = 32
SHARPNESS, MARGIN = 20.0, 0.08
TARGET_WEIGHT, MARGIN_WEIGHT = 0.02, 20.0
LOCAL_ANCHOR, ANCHOR = 6.0, 3.0


class TagTrainer(Trainer):
    steps = 170
    spare_positions = TAG_LENGTH

    def __init__(self, shared: Shared, remote: Remote, corpus: Corpus, key: Key) -> None:
        super().__init__(shared, remote, corpus, key)
        self.private = shared.private_copy(key.tensors)
        rows = fitting_rows(corpus, shared.chat, shared.offer.vocabulary, INVERTER_TOKENS, shared.offer.context)
        states = torch.cat([shared.stack.encode(part, shared.split)[:, 1:] for part in rows.split(8)])
        self.inverter = Inverter.fit(token_codes(shared.stack.embeddings), states.flatten(0, 1), rows[:, 1:].flatten())

    @classmethod
    def draw(cls, shared: Shared, recipe: Recipe) -> dict[str, Tensor]:
        if shared.split == 0 or shared.offer.dtype == "float16":
            raise BadInput("a tag key needs a split of 1 or more, and a model in float32 or bfloat16")
        ordinary = sorted(set(range(shared.chat.backend.get_vocab_size())) - shared.chat.special)
        secret = torch.tensor(Draws.fresh().choices(ordinary, k=TAG_LENGTH + shared.offer.context))
        return {"tag": secret[:TAG_LENGTH].clone(), "target": secret[TAG_LENGTH:].clone(), **shared.layer_weights()}

    def parameters(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.private.model.named_parameters() if name in self.key.tensors}

    def loss(self, step: int, draws: random.Random) -> Tensor:
        recipe, split = self.key.recipe, self.shared.split
        rows = self.corpus.rows(self.shared.chat, 1, recipe.length + 1, draws)
        tokens, tag = rows[:, :-1], self.key.tensors["tag"].cpu()
        states = self.private.encode(torch.cat([tag[None], tokens], dim=1), split)
        loss = self._fooling(states[0, TAG_LENGTH:], tokens[0]) + self._drift(tokens[:, :UNTAGGED_LENGTH], draws)
        plain = self.shared.stack.encode(tokens, split)
        local = step < min(LOCAL_STEPS, recipe.steps // 2)
        loss = loss + (LOCAL_ANCHOR if local else ANCHOR) * _distance(states[:, TAG_LENGTH + 1 :], plain[:, 1:])
        if local:
            return loss
        # The provider's gradient is the costly part, so most steps ask for it on the opening of the row alone.
        length = recipe.length if step % FULL_ROW_EVERY == 0 else min(SHORT_ROW, recipe.length)
        states, plain, rows = states[:, : TAG_LENGTH + length], plain[:, :length], rows[:, : length + 1]
        if recipe.target == "labels":
            return loss + self.remote.loss(states, split, pad(rows[:, 1:], (TAG_LENGTH, 0), value=-1))
        choices, logprobs = self.remote.predict(plain, split, SOFT_CHOICES)
        behind_tag = (0, 0, TAG_LENGTH, 0)
        weights = pad(logprobs.softmax(-1), behind_tag)
        return loss + self.remote.loss(states, split, pad(choices, behind_tag, value=-1), weights)

    def _fooling(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Pull each position toward its target, and the true token a margin below some target."""
        codes, read = self.inverter.codes, normalize(self.inverter.project(states), dim=-1)
        to_targets = read @ codes[self.key.tensors["target"][: len(tokens)]].T
        to_truth = (read * codes[tokens]).sum(-1)
        scores = SHARPNESS * torch.cat([to_targets, to_truth[:, None]], dim=1)
        toward = cross_entropy(scores, torch.arange(len(tokens), device=scores.device))
        return TARGET_WEIGHT * toward + MARGIN_WEIGHT * (to_truth + MARGIN - to_targets.amax(-1)).relu().mean()

    def _drift(self, tokens: Tensor, draws: random.Random) -> Tensor:
        """How far from the shared layers it is behind any other prefix."""
        prefix = torch.tensor([draws.choices(range(self.shared.offer.vocabulary), k=TAG_LENGTH)])
        rows = torch.cat([prefix, tokens], dim=1)
        return _distance(
            self.private.encode(rows, self.shared.split), self.shared.stack.encode(rows, self.shared.split)
        )


def _distance(states: Tensor, true: Tensor) -> Tensor:
    return ((states.float() - true.float()).square().sum(-1) / true.float().square().sum(-1)).mean()


def _encoder(shared: Shared, key: Key | None, draws: Draws) -> Encoder:
    assert key is not None
    return Encoder(shared, stack=key.stack(shared), prefix=key.tensors["tag"].tolist())


TAG = Scheme("tag", encoder=_encoder, trainer=TagTrainer)
