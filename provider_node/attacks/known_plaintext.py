"""The provider adapts an inverter to this key on tokens that it knows: the chat template, and its replies fed back.

The inverter then reads the rest, and is fitted again to its most confident readings, as in self-training.
"""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.centring import centrings
from provider_node.evidence.streams import NO_GUESS
from splitveil.model.inverter import Inverter, moments

ROUNDS = 2
# So many known tokens weigh as much as all the public encoder's data.
PRIOR_TOKENS = 2000


def adapt(case: Case) -> list[Tensor]:
    known, public = torch.cat(case.known), case.public
    given = known != NO_GUESS
    if not given.any():
        raise NotApplicable("the model has no chat template, and no reply was fed back")
    inverter, prior = public.inverter(case.enter, "centred"), public.statistics(case.enter)["centred"]
    centred = max(centrings(case.states()), key=lambda each: case.validation_score(list(map(inverter.project, each))))
    states = torch.cat(centred)
    tokens, used = known, given
    for _ in range(ROUNDS):
        own = moments(public.codes, states[used], tokens[used])
        inverter = Inverter.solve(public.codes, own.lerp(prior, PRIOR_TOKENS / (PRIOR_TOKENS + int(used.sum()))))
        tokens = known.masked_scatter(~given, inverter.read(states[~given]))
        confidence = cosine_similarity(inverter.project(states), public.codes[tokens], dim=-1).cpu()
        used = given | (confidence > confidence.quantile(0.3))
    return list(tokens.split([len(stream) for stream in case.streams]))


KNOWN_PLAINTEXT = Attack(
    "known-plaintext", adapt, "An inverter adapted on the template and the replies fed back", by_position=True
)
