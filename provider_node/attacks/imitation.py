"""An inverter fitted to encoders that were made by the user's own method, with fresh keys."""

import torch
from torch import Tensor

from provider_node.evidence.case import Attack, Case, Imitation, NotApplicable
from provider_node.evidence.centring import centrings, position_means
from provider_node.evidence.streams import NO_GUESS
from splitveil.inverter import Inverter, moments


def _fit(case: Case, centred: bool, public_share: float) -> Inverter:
    def sums(imitation: Imitation) -> Tensor:
        states, known = imitation.states.float(), imitation.tokens != NO_GUESS
        known[:, 0] = False
        states = states - position_means(list(states), 6.0) if centred else states
        return moments(case.public.codes, states[known], imitation.tokens[known])

    imitated = torch.stack([sums(imitation) for imitation in case.imitations]).mean(0)
    public = case.public.statistics(case.enter)["centred" if centred else "raw"]
    return Inverter.solve(case.public.codes, imitated.lerp(public, public_share))


def imitate(case: Case) -> list[Tensor]:
    if not case.imitations:
        raise NotApplicable("the scheme is unknown, so no encoder was made to imitate it")
    projections = []
    for public_share in (0.0, 0.3):
        projections.append(list(map(_fit(case, False, public_share).project, case.states())))
        centred = _fit(case, True, public_share)
        projections += [list(map(centred.project, states)) for states in centrings(case.states())]
    return case.best(projections)


IMITATION = Attack("imitation", imitate, "An inverter fitted to encoders made by the user's method, with fresh keys")
