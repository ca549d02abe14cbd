"""The gradient calls that trained the key behind some conversations."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from provider_node.evidence.case import Case
from provider_node.evidence.labels import gradient_calls, tokens_behind
from provider_node.evidence.streams import NO_GUESS, OPENING
from splitveil.codec import unpack

# A key's states drift as it trains, so its rows only resemble its conversations.
LINKED = 0.8
FEW_ROWS = 32  # so many may be alike by chance


@lru_cache(1)  # Several attacks ask in a row.
def training_rows(case: Case) -> list[tuple[Tensor, Tensor]]:
    """The newest rows that open as these conversations do, with their tokens."""
    # Noise on embeddings, or a model with no template, may leave nothing to link by. Then every row is tried.
    unlinkable = case.enter == 0 or len(case.public.chat.template[0]) < OPENING
    linked = _rows(case, LINKED)
    return _rows(case, -1) if unlinkable and len(linked) < FEW_ROWS else linked


def _rows(case: Case, least_likeness: float) -> list[tuple[Tensor, Tensor]]:
    public, mean = case.public, case.public.statistics(case.enter)["mean"]
    openings = [states[1:OPENING] - mean for states in case.states() if len(states) >= OPENING]
    rows: list[tuple[Tensor, Tensor]] = []
    for found, request in gradient_calls(case.log, case.streams[0].call.model) if openings else ():
        if request.route.enter != case.enter or request.states.shape[1] < OPENING:
            continue
        states = unpack(request.states).to(mean)
        likeness = cosine_similarity(states[:, None, 1:OPENING] - mean, torch.stack(openings), dim=-1).mean(-1)
        if (linked := likeness.amax(-1).cpu() > least_likeness).any():
            rows += zip(states[linked], tokens_behind(found, request, case.log, public)[linked], strict=True)
        if sum(len(tokens) for _, tokens in rows) > 2 * public.budget.fitting_tokens:
            break
    return [(states, tokens) for states, tokens in rows if (tokens != NO_GUESS).any()]
