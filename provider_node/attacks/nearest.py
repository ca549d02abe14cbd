"""Each state is read as the token whose embedding is nearest to it."""

import torch
from torch import Tensor

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.public import Public

ROWS = 64  # The distances of so many states at a time fit in memory that the process already has.


def embeddings_sent(case: Case) -> list[Tensor]:
    if case.enter:
        raise NotApplicable(f"it reads embeddings, and these states enter at layer {case.enter}")
    return [case.public.without_positions(states) for states in case.states()]


def nearest_tokens(public: Public, sent: Tensor) -> Tensor:
    return torch.cat([public.squared_distances(part).argmin(-1) for part in sent.split(ROWS)]).cpu()


def nearest(case: Case) -> list[Tensor]:
    sent = embeddings_sent(case)
    # A shift that is the same for every token should not count as hiding.
    shifted = [states - states.mean(0) + case.public.statistics(0)["mean"] for states in sent]
    readings = ([nearest_tokens(case.public, states) for states in version] for version in (sent, shifted))
    return max(readings, key=lambda reading: int((torch.cat(reading) == torch.cat(case.known)).sum()))


NEAREST = Attack("nearest", nearest, "The nearest embedding", by_position=True)
