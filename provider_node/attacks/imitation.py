"""The provider trains encoders by the user's own method, with fresh keys, and fits an inverter to all of them."""

from functools import partial

import torch
from torch import Tensor

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.centring import centrings, position_means
from provider_node.evidence.streams import NO_GUESS
from provider_node.evidence.transformer_inverter import BATCH_SIZE, train_transformer
from splitveil.model.causal_inverter import CausalInverter
from splitveil.model.inverter import ROW_LENGTH, Inverter, moments, nearest


def _moments(case: Case, centred: bool) -> Tensor:
    """Average the imitations' moments. One is loaded at a time, so a thousand take no more memory than one."""
    if not case.imitations:
        raise NotApplicable("the scheme is unknown, so no encoder was made to imitate it")
    total = torch.zeros(())
    for load in case.imitations:
        states, tokens = load()
        known = tokens != NO_GUESS
        known[:, 0] = False
        states = states - position_means(list(states), 6.0) if centred else states
        total = total + moments(case.public.codes, states[known], tokens[known])
    return total / len(case.imitations)


def _batch(case: Case, longest: int) -> tuple[Tensor, Tensor]:
    picked = [case.imitations[int(number)]() for number in torch.randint(len(case.imitations), (BATCH_SIZE,))]
    rows = [(each, int(torch.randint(len(each.states), ()))) for each in picked]
    length = min(longest, *(each.tokens.shape[1] for each in picked))
    states, tokens = (torch.stack([each[part][row, :length] for each, row in rows]) for part in (0, 1))
    return states, tokens


def one_message_at_a_time(case: Case) -> list[Tensor]:
    public, inverter = case.public, Inverter.solve(case.public.codes, _moments(case, False))

    def batch() -> tuple[Tensor, Tensor]:
        states, tokens = _batch(case, ROW_LENGTH)
        return inverter.project(states), tokens

    network = train_transformer(
        public, batch, public.budget.imitation_transformer_steps, "Training an inverter on imitations"
    )
    return [nearest(network.read(inverter.project(states)), public.codes) for states in case.states()]


def as_in_the_paper(case: Case) -> list[Tensor]:
    public, batch = case.public, partial(_batch, case, case.public.stack.context)
    if not (case.imitations and (steps := 2 * public.budget.imitation_transformer_steps)):
        raise NotApplicable("it needs imitations, and --budget full")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        inverter = CausalInverter(batch()[0], public.stack.vocabulary, case.enter)
        for done in inverter.fit(batch, steps):
            public.progress("Training the paper's inverter on imitations", done, steps)
    return [inverter.read(states[None])[0] for states in case.states()]


def imitate(case: Case) -> list[Tensor]:
    projections, public = [], case.public
    for kind, versions in (("raw", [case.states()]), ("centred", list(centrings(case.states())))):
        imitated = _moments(case, kind == "centred")
        for public_weight in (0.0, 0.3):
            inverter = Inverter.solve(public.codes, imitated.lerp(public.statistics(case.enter)[kind], public_weight))
            projections += [list(map(inverter.project, states)) for states in versions]
    return case.best(projections)


ATTACKS = [
    Attack("imitation", imitate, "An inverter fitted to encoders made by the user's method, with fresh keys", True),
    Attack("imitation-single", one_message_at_a_time, "`imitation` with each message read alone", by_position=True),
    Attack("imitation-causal", as_in_the_paper, "The secrecy paper's attacker: a transformer trained on imitations"),
]
