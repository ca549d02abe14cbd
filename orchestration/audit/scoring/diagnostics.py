"""Three measurements stand beside the recovered text: linked requests, embedding ranks and revealed weights."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import torch

from orchestration.audit.intervals import exact_bounds
from orchestration.audit.result import Linking, ModelExposure
from orchestration.audit.scoring.ground_truth import GroundTruth
from provider_node.evidence.linking import Step
from provider_node.evidence.public import Public
from provider_node.evidence.streams import Stream
from provider_node.log.database import Log
from provider_node.log.methods import CallKind
from splitveil.v1.provider_pb2 import DescribeReply
from user_node.records.ledger import LedgerConversation


def links_of(recorded: LedgerConversation, steps: Sequence[Step]) -> list[tuple[bool, bool]]:
    """Says of each step after the first whether it was linked rightly, and whether a blind guess would link it so.

    The blind guess is that a step follows the one before it in the log. Steps with the same bytes are the same step.
    """
    guessed: dict[bytes, set[bytes]] = {}
    for step in steps:
        guessed.setdefault(step.digest, set()).update([step.follows.digest] if step.follows else [])
    adjacent = {(before.digest, step.digest) for before, step in pairwise(steps)}
    own = [digest for digests in recorded.digests.values() for digest in digests if digest in guessed]
    return [(before in guessed[digest], (before, digest) in adjacent) for before, digest in pairwise(own)]


def summarise_links(links: Sequence[tuple[bool, bool]]) -> Linking:
    if not links:
        return Linking()
    hits, blind = map(sum, zip(*links, strict=True))
    low, high = exact_bounds(hits, len(links))
    return Linking(recovered=hits / len(links), low=low, high=high, blind=blind / len(links), count=len(links))


@torch.no_grad()
def true_ranks(truth: GroundTruth, public: Public) -> list[tuple[int, int]]:
    """Ranks each prompt token, from 1, by its distance to the embedding that was sent, if embeddings were sent.

    Each rank comes with the size of the vocabulary.
    """
    ranks: list[int] = []
    for aligned in truth.messages:
        if isinstance(aligned.view, Stream) and aligned.view.first_layer == 0 and not aligned.is_reply:
            sent = public.without_positions(aligned.view.states)
            for part in torch.tensor([placed[:2] for placed in aligned.message.tokens]).split(64):
                distances = public.squared_distances(sent[part[:, 0]]).cpu()
                ranks += ((distances < distances.gather(1, part[:, 1:])).sum(1) + 1).tolist()
    return [(rank, public.stack.vocabulary) for rank in ranks]


def rank_metrics(ranks: Sequence[tuple[int, int]]) -> dict[str, float]:
    """Computes the Stained Glass paper's metrics, which count only nearest neighbours and so flatter a scheme."""
    if not ranks:
        return {}
    ((commonest, _),) = Counter(rank for rank, _ in ranks).most_common(1)
    counts = {"NN-FR": sum(rank != 1 for rank, _ in ranks), "MRP-FR": sum(rank != commonest for rank, _ in ranks)}
    counts |= {f"SymTTR-{k}": sum(k < rank < size - k for rank, size in ranks) for k in (10, 100)}
    return {name: count / len(ranks) for name, count in counts.items()}


def described(log: Log, model: str) -> list[DescribeReply]:
    rows = (row for call in log.calls(CallKind.MODEL_INFO, model) for row in log.records(call))
    return [row.message() for row in rows if row.direction == "reply"]


def model_exposure(log: Log, model: str) -> ModelExposure:
    """Reports the most weights that the provider ever offered, and the calls from which a user learns of the rest."""
    infos = described(log, model)
    return ModelExposure(
        model=infos[-1].name if infos else model[:12],
        weights=max((model_info.shared_parameters / model_info.parameters for model_info in infos), default=0.0),
        head=any(model_info.head_shared for model_info in infos),
        gradient_calls=sum(map(log.was_answered, log.calls(CallKind.GRADIENT, model))),
        step_calls=sum(map(log.was_answered, log.calls(CallKind.STATELESS, model))),
    )
