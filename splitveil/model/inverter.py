"""The linear inverter reads tokens from states by a ridge regression onto token codes, the whitened embeddings."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from splitveil.corpus import Corpus
from splitveil.model.chat import ChatFormat
from splitveil.model.linalg import solve_ridge, whitening_matrix
from splitveil.model.packing import inner_products

RIDGE = 1e-3
ROW_LENGTH = 96
BATCH_SIZE = 512


def token_codes(embeddings: Tensor) -> Tensor:
    """Whiten and normalise the embeddings. Raw ones crowd into a cone, where neighbours are hard to tell apart."""
    centred = embeddings.detach().float() - embeddings.detach().float().mean(0)
    whitening = whitening_matrix((centred.T @ centred / len(centred)).double(), 1e-8)
    return normalize(centred @ whitening.float(), dim=-1)


def fitting_rows(corpus: Corpus, chat: ChatFormat, vocabulary: int, tokens: int, context: int) -> Tensor:
    """Return public rows with some random tokens, because secrets are made of tokens that a corpus lacks."""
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


def moments(codes: Tensor, states: Tensor, tokens: Tensor) -> Tensor:
    """Return a fit's sufficient statistics for states [n, width] and tokens [n]. Averaging these blends data sets."""
    tokens = tokens.to(codes.device)
    inputs = pad(normalize(states.to(codes), dim=-1), (0, 1), value=1)
    # Common tokens are weighted down.
    weight = torch.bincount(tokens)[tokens].float().rsqrt()[:, None]
    return (weight / weight.sum() * inputs).T @ torch.cat([inputs, codes[tokens]], dim=1)


@dataclass(frozen=True)
class Inverter:
    codes: Tensor  # [vocabulary, code width]
    weights: Tensor  # [state width, code width]
    bias: Tensor

    @classmethod
    def fit(cls, codes: Tensor, states: Tensor, tokens: Tensor) -> "Inverter":
        return cls.solve(codes, moments(codes, states, tokens))

    @classmethod
    def solve(cls, codes: Tensor, sums: Tensor) -> "Inverter":
        """Fit from statistics that `moments` returned."""
        covariance, cross = sums.double().split([len(sums), codes.shape[1]], dim=1)
        spread = (covariance.diagonal() - covariance[-1].square())[:-1].mean()
        solution = solve_ridge(covariance, cross, RIDGE * spread + 1e-9, intercept=True).float()
        return cls(codes, solution[:-1], solution[-1])

    def project(self, states: Tensor) -> Tensor:
        return normalize(states.to(self.weights), dim=-1) @ self.weights + self.bias

    def read(self, states: Tensor) -> Tensor:
        return nearest(self.project(states), self.codes)


def nearest(queries: Tensor, table: Tensor) -> Tensor:
    """Return, for each query [..., width], the row of the table with the largest inner product."""
    flat = queries.reshape(-1, queries.shape[-1])
    best = [inner_products(part, table).argmax(-1) for part in flat.split(BATCH_SIZE)]
    return torch.cat(best).reshape(queries.shape[:-1]).cpu()
