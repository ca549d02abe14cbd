"""The user as attacker: copying the provider's head from its answers to last-layer queries."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, rms_norm

ITERATIONS = 120
DECAY = 1e-3


@dataclass(frozen=True)
class StolenHead:
    """A linear map from normalised states, onto those tokens that the provider ever named."""

    tokens: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, states: Tensor, tokens: Tensor, logprobs: Tensor) -> "StolenHead":
        """States [n, width], and the provider's likeliest tokens for each with their log-probabilities, [n, top]."""
        named, places = tokens.unique(return_inverse=True)
        inputs, wanted = _features(states), logprobs.softmax(-1)
        # Whitened inputs make the search far quicker, and the map is the same.
        spread, axes = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
        whitening = axes / (spread.clamp_min(0) + 1e-3 * spread.mean()).sqrt()
        inputs, weights = inputs @ whitening, torch.zeros(inputs.shape[1], len(named), requires_grad=True)
        optimiser = torch.optim.LBFGS([weights], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            mismatch = -(wanted * (inputs @ weights).log_softmax(-1).gather(-1, places)).sum()
            total = (mismatch + DECAY * weights.square().sum()) / len(inputs)
            total.backward()
            return total

        optimiser.step(loss)
        return cls(named, whitening @ weights.detach())

    def pick(self, states: Tensor) -> Tensor:
        return self.tokens[(_features(states) @ self.weights).argmax(-1)]


def _features(states: Tensor) -> Tensor:
    return pad(rms_norm(states.float(), states.shape[-1:]), (0, 1), value=1)
