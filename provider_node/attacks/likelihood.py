"""For noisy embeddings: learn what the encoder sends for each token, and how noisily, then search as BeamClean does.

BeamClean takes the mean of what is sent to be the token's own embedding. Here it is fitted, to the key's own training
calls where there are any and else to imitations, so a learned shift or a narrow channel does not throw it off.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from provider_node.attacks.nearest import embeddings_sent, nearest_tokens
from provider_node.attacks.training_log import training_rows
from provider_node.evidence.beam import beam_search
from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS

MOST_PAIRS = 8000
RIDGES = (1e-3, 3e-2, 0.3, 3.0)


def _exact(public: Public, sent: Tensor) -> Tensor:
    """The token where a state is just its embedding, and NO_GUESS elsewhere."""
    tokens = nearest_tokens(public, sent)
    off = (sent - public.embedded[tokens]).norm(dim=-1) / sent.norm(dim=-1)
    return tokens.where(off.cpu() < 1e-2, NO_GUESS)


def _pairs(case: Case) -> tuple[Tensor, Tensor]:
    rows = training_rows(case) or [row for load in case.imitations[:8] for row in zip(*load(), strict=True)]
    if not rows:
        raise NotApplicable("there is neither a training call nor an imitation to learn the noise from")
    states, tokens = torch.cat([case.public.without_positions(row) for row, _ in rows]), torch.cat([t for _, t in rows])
    return states[tokens != NO_GUESS][:MOST_PAIRS], tokens[tokens != NO_GUESS][:MOST_PAIRS]


def _fit(table: Tensor, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """A whitening of the noise, and every token's expected state behind it."""
    centre = states.mean(0)
    spread, axes = torch.linalg.eigh((states - centre).T.cov().double())
    axes, inputs = axes[:, spread > 1e-6 * spread.max()].float(), table - table[tokens].mean(0)
    if axes.shape[1] < len(centre):
        # A narrow channel with a limit on its power sends a direction.
        narrow = inputs @ axes
        spread, turn = torch.linalg.eigh(torch.atleast_2d(narrow[tokens].T.cov()))
        inputs = normalize(narrow @ turn / spread.clamp_min(1e-12).sqrt(), dim=-1)
    inputs, wanted, own = pad(inputs / inputs[tokens].std(), (0, 1), value=1), states @ axes, table @ axes
    held_out = torch.arange(len(tokens)) % 5 == 0

    def expected(ridge: float, kept: float, used: Tensor) -> tuple[Tensor, Tensor]:
        seen = inputs[tokens[used]]
        covariance = seen.T @ seen
        covariance.diagonal()[:-1].add_(ridge * len(seen))
        weights = torch.linalg.solve(covariance, seen.T @ (wanted[used] - kept * own[tokens[used]]))
        return weights, wanted[held_out] - inputs[tokens[held_out]] @ weights - kept * own[tokens[held_out]]

    # The fit is drawn toward no shift, or toward nothing at all, whichever explains the held-out pairs.
    choices = {(ridge, kept): expected(ridge, kept, ~held_out)[1] for ridge in RIDGES for kept in (0.0, 1.0)}
    ridge, kept = min(choices, key=lambda choice: float(choices[choice].square().mean()))
    errors = choices[ridge, kept]
    noise = errors.T @ errors / len(errors)
    doubt = len(noise) / (len(noise) + len(errors) / 4)
    spread, turn = torch.linalg.eigh(noise.lerp(torch.diag(noise.diagonal()), doubt))
    whitening = turn / spread.clamp_min(1e-6 * spread.max() + 1e-12).sqrt()
    return axes @ whitening, (inputs @ expected(ridge, kept, torch.ones_like(held_out))[0] + kept * own) @ whitening


def search(case: Case) -> list[Tensor]:
    public, sent = case.public, embeddings_sent(case)
    exact = [_exact(public, states) for states in sent]
    if all((tokens != NO_GUESS).all() for tokens in exact):
        raise NotApplicable("the embeddings carry no noise")
    states, tokens = _pairs(case)
    clear = ((states - public.embedded[tokens]).norm(dim=-1) / states.norm(dim=-1) < 1e-2).cpu()
    if (~clear).sum() < 10:
        raise NotApplicable("too few noisy states are known to learn the noise from")
    whitening, expected = _fit(public.embedded, states[~clear], tokens[~clear])
    # A token that often went clear and never noisy is not behind a noisy state.
    often, ever = (torch.bincount(tokens[part], minlength=len(expected)) for part in (clear, ~clear))
    offsets = (-expected.square().sum(-1) / 2).masked_fill(((often > 8) & (ever == 0)).to(expected.device), -math.inf)

    def likelihoods(states: Tensor) -> Iterator[Tensor]:
        return (row for part in (states @ whitening).split(64) for row in part @ expected.T + offsets)

    pinned = [clear.where(clear != NO_GUESS, known) for clear, known in zip(exact, case.known, strict=True)]
    return [beam_search(public, likelihoods(states), known) for states, known in zip(sent, pinned, strict=True)]


LIKELIHOOD = Attack("likelihood", search, "BeamClean with the shift and the noise fitted to this encoder")
