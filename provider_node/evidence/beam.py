"""A beam search finds the likeliest text from each position's token likelihoods and a language model's prior."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS
from splitveil.model.kv_cache import KVCache
from splitveil.progress import tracked

# A token that trails the best by so many nats is ruled out.
PRUNING_MARGIN = 40.0


def beam_search(public: Public, likelihoods: Iterable[Tensor], known: Tensor) -> Tensor:
    """`known` pins a position's token, or is NO_GUESS. Beams under which a pinned token is unlikely fall behind."""
    stack, kv_cache, device = public.stack, KVCache(len(known)), public.stack.device
    beams, scores = torch.zeros(1, 0, dtype=torch.long), torch.zeros(1, 1, device=device)
    prior = public.prior.clone()[None]
    prior[0, public.chat.template[0][:1]] = 0
    for likelihood, pinned in zip(likelihoods, tracked(known.tolist(), "Beam search", public.progress), strict=True):
        if pinned != NO_GUESS:
            likelihood = torch.full_like(likelihood, -math.inf).index_fill(0, torch.tensor([pinned], device=device), 0)
        likelihood = likelihood - likelihood.max()  # Without noise they are so large that the margin is rounded away.
        possible = (likelihood > -PRUNING_MARGIN).nonzero()[:, 0]
        # With one beam and one candidate there is nothing to weigh, so the model can wait and take several at once.
        if beams.shape[1] > len(kv_cache) and (len(beams) > 1 or len(possible) > 1):
            final = stack.encode(beams[:, len(kv_cache) :], stack.depth, kv_cache)
            prior = stack.logits(final[:, -1:], stack.depth)[:, 0].log_softmax(-1)
        total = scores + prior[:, possible] + likelihood[possible]
        best, flat = total.flatten().topk(min(public.budget.beam, total.numel()))
        best, flat = best[best > best[0] - PRUNING_MARGIN / 4], flat[best > best[0] - PRUNING_MARGIN / 4]
        rows, tokens = flat.cpu() // len(possible), possible[flat % len(possible)].cpu()[:, None]
        beams, scores, prior = torch.cat([beams[rows], tokens], dim=1), (best - best[0])[:, None], prior[rows]
        kv_cache.select(rows)
    return beams[0]
