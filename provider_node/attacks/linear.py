"""A linear inverter of the public encoder reads the states, at the split or deeper, as sent or centred."""

from collections.abc import Callable, Iterable

from torch import Tensor

from provider_node.evidence.case import Attack, Case
from provider_node.evidence.centring import centrings


def _raw(case: Case, layers: Iterable[int]) -> list[Tensor]:
    return case.best(list(map(case.public.inverter(layer).project, case.states(layer))) for layer in layers)


def _centred(case: Case, layers: Iterable[int]) -> list[Tensor]:
    return case.best(
        list(map(case.public.inverter(layer, "centred").project, states))
        for layer in layers
        for states in centrings(case.states(layer))
    )


def _attack(name: str, read: Callable[[Case, Iterable[int]], list[Tensor]], about: str) -> Attack:
    return Attack(name, lambda case: read(case, [case.enter]), about, by_position=True)


ATTACKS = [
    _attack("inverter", _raw, "A closed-form inverter for the public encoder"),
    _attack("inverter-centred", _centred, "`inverter`, less each position's mean"),
    Attack("inverter-deep", lambda case: _raw(case, case.deeper_layers), "`inverter` on the provider's deeper layers"),
    Attack("inverter-deep-centred", lambda case: _centred(case, case.deeper_layers), "`inverter-deep`, less the means"),
]
