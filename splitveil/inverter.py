"""The closed-form inverter: a ridge regression from states onto whitened token embeddings."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splitveil.chat import ChatFormat
from splitveil.corpus import Corpus

RIDGE = 1e-3
ROW_LENGTH = 96
SCORED_AT_ONCE = 512


def token_codes(embeddings: Tensor) -> Tensor:
    """Unit rows spread evenly over the sphere. Raw embeddings crowd into a cone, where neighbours are hard to tell."""
    centred = embeddings.detach().float() - embeddings.detach().float().mean(0)
    spread, axes = torch.linalg.eigh((centred.T @ centred / len(centred)).double())
    whitening = axes / spread.clamp_min(spread.max() * 1e-8).sqrt()
    return normalize(centred @ whitening.float(), dim=-1)


def fitting_rows(corpus: Corpus, chat: ChatFormat, vocabulary: int, tokens: int, context: int) -> Tensor:
    """Public rows with a share of random tokens, because secrets are made of tokens that a corpus lacks."""
    length = min(ROW_LENGTH, context)
    count = max(tokens // length, 2)
    rows = corpus.rows(chat, count, min(2 * length, context), random.Random(0))
    # Most rows skip the template's opening, which would otherwise be a third of all that is learnt from.
    later = torch.cat([rows[:, :1], rows[:, rows.shape[1] - length + 1 :]], dim=1)
    rows = torch.where(torch.arange(count)[:, None] % 8 == 0, rows[:, :length], later)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(vocabulary, rows.shape, generator=generator)
    swapped = torch.rand(rows.shape, generator=generator) < torch.rand(count, 1, generator=generator) * 0.6
    swapped[:, 0] = False
    return torch.where(swapped, noise, rows)


@dataclass(frozen=True)
class Inverter:
    codes: Tensor  # [vocabulary, code width]
    weights: Tensor  # [state width, code width]
    bias: Tensor

    @classmethod
    def fit(cls, codes: Tensor, states: Tensor, tokens: Tensor, ridge: float = RIDGE) -> "Inverter":
        """Fit to states [n, width] and their tokens [n]. Common tokens are weighted down."""
        tokens = tokens.to(codes.device)
        inputs, targets = normalize(states.to(codes), dim=-1), codes[tokens]
        share = torch.bincount(tokens)[tokens].float().rsqrt()[:, None]
        share /= share.sum()
        input_mean, target_mean = (share * inputs).sum(0), (share * targets).sum(0)
        inputs = inputs - input_mean
        covariance = ((share * inputs).T @ inputs).double()
        covariance.diagonal().add_(ridge * covariance.diagonal().mean() + 1e-12)
        weights = torch.linalg.solve(covariance, ((share * inputs).T @ (targets - target_mean)).double()).float()
        return cls(codes, weights, target_mean - input_mean @ weights)

    def project(self, states: Tensor) -> Tensor:
        return normalize(states.to(self.weights), dim=-1) @ self.weights + self.bias

    def read(self, states: Tensor) -> Tensor:
        return nearest(self.project(states), self.codes)


def nearest(queries: Tensor, table: Tensor) -> Tensor:
    """For each query [..., width], the row of the table with the largest inner product."""
    flat = queries.reshape(-1, queries.shape[-1])
    best = [(part @ table.T).argmax(-1) for part in flat.split(SCORED_AT_ONCE)]
    return torch.cat(best).reshape(queries.shape[:-1]).cpu()
