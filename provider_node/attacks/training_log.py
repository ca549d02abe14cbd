"""What the gradient calls that trained a key give: an inverter for that very key, and the texts themselves."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.centring import position_means
from provider_node.evidence.labels import gradient_calls, tokens_behind
from provider_node.evidence.streams import NO_GUESS, OPENING
from splitveil.codec import unpack
from splitveil.inverter import Inverter, moments, nearest

# A key's states drift as it trains, so its rows only resemble its conversations.
LINKED = 0.8
UNTRAINED = "no gradient call in the log was made with this key"


def training_rows(case: Case) -> list[tuple[Tensor, Tensor]]:
    """The newest rows that open as these conversations do, with their tokens."""
    public, mean = case.public, case.public.statistics(case.enter)["mean"]
    openings = [states[1:OPENING] - mean for states in case.states() if len(states) >= OPENING]
    rows: list[tuple[Tensor, Tensor]] = []
    unlinkable = case.enter == 0 or len(public.chat.template[0]) < OPENING
    for found, request in gradient_calls(case.log, case.streams[0].call.model) if openings else ():
        if request.route.enter != case.enter or request.states.shape[1] < OPENING:
            continue
        states = unpack(request.states).to(mean)
        likeness = cosine_similarity(states[:, None, 1:OPENING] - mean, torch.stack(openings), dim=-1).mean(-1)
        # Noise on embeddings, or a model with no template, leaves nothing to link by, so then every row is tried.
        if (linked := (likeness.amax(-1).cpu() > LINKED) | unlinkable).any():
            rows += zip(states[linked], tokens_behind(found, request, case.log, public)[linked], strict=True)
        if sum(len(tokens) for _, tokens in rows) > 2 * public.budget.fitting_tokens:
            break
    return [(states, tokens) for states, tokens in rows if (tokens != NO_GUESS).any()]


def fit_to_training(case: Case) -> list[Tensor]:
    rows, public = training_rows(case), case.public
    if not rows:
        raise NotApplicable(UNTRAINED)
    tokens, prior = torch.cat([tokens for _, tokens in rows]), public.statistics(case.enter)["centred"]
    projections = []
    for doubt in (3.0, 1e6):
        means = position_means([states for states, _ in rows], doubt, max(map(len, case.streams)))
        centred = torch.cat([states - means[: len(states)] for states, _ in rows])
        own = moments(public.codes, centred[tokens != NO_GUESS], tokens[tokens != NO_GUESS])
        # The public encoder's data stands in for the tokens that the training text lacks.
        for public_share in (0.02, 0.3):
            inverter = Inverter.solve(public.codes, own.lerp(prior, public_share))
            projections.append([inverter.project(states - means[: len(states)]) for states in case.states()])
    return case.best(projections)


def look_up(case: Case) -> list[Tensor]:
    """A key that was trained on the very messages that it carries has handed them over already."""
    rows, mean = training_rows(case), case.public.statistics(case.enter)["mean"]
    if not rows:
        raise NotApplicable(UNTRAINED)
    states, tokens = torch.cat([states for states, _ in rows]) - mean, torch.cat([tokens for _, tokens in rows])
    states, tokens = normalize(states[tokens != NO_GUESS], dim=-1), tokens[tokens != NO_GUESS]
    return [tokens[nearest(sent - mean, states)] for sent in case.states()]


ATTACKS = [
    Attack("training-log", fit_to_training, "An inverter fitted to the gradient calls that trained this key"),
    Attack("training-text", look_up, "The label of the most alike state in those calls"),
]
