"""What the secrecy paper's secret encoders share: they learn to show the public inverter a secret target."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from splitveil.inverter import Inverter, fitting_rows, token_codes
from user_node.draws import Draws
from user_node.keys import Key
from user_node.remote import Remote
from user_node.shared import Shared
from user_node.training import Trainer

INVERTER_TOKENS = 12_000
SHARPNESS, MARGIN = 20.0, 0.08
TARGET_WEIGHT, MARGIN_WEIGHT = 0.02, 20.0

_inverters: WeakKeyDictionary[Shared, dict[str, Inverter]] = WeakKeyDictionary()


class FoolingTrainer(Trainer):
    def __init__(self, shared: Shared, remote: Remote, corpus: Corpus, key: Key) -> None:
        super().__init__(shared, remote, corpus, key)
        self.inverter = public_inverter(shared, corpus)

    def fooling(self, states: Tensor, tokens: Tensor, target: Tensor) -> Tensor:
        """Pull each position toward its target, and the true token a margin below some target."""
        codes, read = self.inverter.codes, normalize(self.inverter.project(states), dim=-1)
        to_targets = read @ codes[target[: tokens.shape[1]]].T
        to_truth = (read * codes[tokens]).sum(-1)
        scores = SHARPNESS * torch.cat([to_targets, to_truth[..., None]], dim=-1)
        toward = cross_entropy(scores.mT, torch.arange(tokens.shape[1], device=scores.device).expand_as(tokens))
        return TARGET_WEIGHT * toward + MARGIN_WEIGHT * (to_truth + MARGIN - to_targets.amax(-1)).relu().mean()


def public_inverter(shared: Shared, corpus: Corpus) -> Inverter:
    fitted = _inverters.setdefault(shared, {})
    if corpus.digest not in fitted:
        rows = fitting_rows(corpus, shared.chat, shared.offer.vocabulary, INVERTER_TOKENS, shared.offer.context)
        states = torch.cat([shared.stack.encode(part, shared.split)[:, 1:] for part in rows.split(8)]).flatten(0, 1)
        fitted[corpus.digest] = Inverter.fit(token_codes(shared.stack.embeddings), states, rows[:, 1:].flatten())
    return fitted[corpus.digest]


def secret_layers(shared: Shared) -> dict[str, Tensor]:
    if shared.offer.dtype == "float16":
        raise BadInput("private layers cannot be trained in float16: start the provider with --dtype bfloat16")
    return shared.layer_weights()


def random_tokens(shared: Shared, draws: Draws, count: int) -> Tensor:
    ordinary = sorted(set(range(shared.chat.backend.get_vocab_size())) - shared.chat.special)
    return torch.tensor(draws.choices(ordinary, k=count))


def distance(states: Tensor, true: Tensor) -> Tensor:
    return ((states.float() - true.float()).square().sum(-1) / true.float().square().sum(-1)).mean()
