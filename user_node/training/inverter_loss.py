"""The secrecy paper's secret encoders all learn to make the public inverter read a secret target, not the text."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from splitveil.model.inverter import Inverter, fitting_rows, token_codes
from user_node.remote.client_model import ClientModel
from user_node.remote.provider import Provider
from user_node.rng import KeyedRandom
from user_node.training.keys import Key
from user_node.training.trainer import Trainer

INVERTER_TOKENS = 12_000
LOGIT_SCALE, MARGIN = 20.0, 0.08
TARGET_WEIGHT, MARGIN_WEIGHT = 0.02, 20.0

_inverters: WeakKeyDictionary[ClientModel, dict[str, Inverter]] = WeakKeyDictionary()


class InverterLossTrainer(Trainer):
    def __init__(self, client_model: ClientModel, remote: Provider, corpus: Corpus, key: Key) -> None:
        super().__init__(client_model, remote, corpus, key)
        self.inverter = public_inverter(client_model, corpus)

    def inverter_loss(self, states: Tensor, tokens: Tensor, target: Tensor) -> Tensor:
        """Pull each position toward its target, and the true token a margin below some target."""
        codes, read = self.inverter.codes, normalize(self.inverter.project(states), dim=-1)
        to_targets = read @ codes[target[: tokens.shape[1]]].T
        to_truth = (read * codes[tokens]).sum(-1)
        scores = LOGIT_SCALE * torch.cat([to_targets, to_truth[..., None]], dim=-1)
        toward = cross_entropy(scores.mT, torch.arange(tokens.shape[1], device=scores.device).expand_as(tokens))
        return TARGET_WEIGHT * toward + MARGIN_WEIGHT * (to_truth + MARGIN - to_targets.amax(-1)).relu().mean()


def public_inverter(client_model: ClientModel, corpus: Corpus) -> Inverter:
    """Fit the inverter that anyone could fit to the client's public layers, once for each corpus."""
    fitted = _inverters.setdefault(client_model, {})
    if corpus.digest not in fitted:
        info, stack = client_model.model_info, client_model.stack
        rows = fitting_rows(corpus, client_model.chat, info.vocabulary, INVERTER_TOKENS, info.context)
        states = torch.cat([stack.encode(part, client_model.split)[:, 1:] for part in rows.split(8)]).flatten(0, 1)
        fitted[corpus.digest] = Inverter.fit(token_codes(stack.embeddings), states, rows[:, 1:].flatten())
    return fitted[corpus.digest]


def share_inverter(client_model: ClientModel, corpus: Corpus, inverter: Inverter) -> None:
    """Spare the fit, where the caller has already made that inverter from `INVERTER_TOKENS` of the corpus."""
    _inverters.setdefault(client_model, {})[corpus.digest] = inverter


def secret_layers(client_model: ClientModel) -> dict[str, Tensor]:
    """Return a copy of the client's weights, from which a secret encoder starts."""
    if client_model.model_info.dtype == "float16":
        raise BadInput("private layers cannot be trained in float16: start the provider with --dtype bfloat16")
    return client_model.layer_weights()


def random_tokens(client_model: ClientModel, rng: KeyedRandom, count: int) -> Tensor:
    ordinary = sorted(set(range(client_model.chat.backend.get_vocab_size())) - client_model.chat.special)
    return torch.tensor(rng.choices(ordinary, k=count))


def relative_error(states: Tensor, true: Tensor) -> Tensor:
    """Return the mean over positions of the squared error, relative to the true state's squared norm."""
    return ((states.float() - true.float()).square().sum(-1) / true.float().square().sum(-1)).mean()
