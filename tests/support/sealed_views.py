"""What the provider of a sealed conversation saw, and the tests of it."""

from typing import NamedTuple

from splitveil.sealed.randomness import node_seeds
from splitveil.sealed.view import Repeats, Replay, Uniformity, first_words, states_behind


class View(NamedTuple):
    seed: bytes  # the provider's
    passes: list  # each step, with its requests


def view_of(simulation):
    return View(node_seeds(simulation.dealer_seed)[1], simulation.passes)


def input_states(plan, view, dealer_seed=None):
    """Without the dealer's seed, the provider's own takes the place of the user's."""
    return raw_states(plan, view, view.seed if dealer_seed is None else node_seeds(dealer_seed)[0])


def raw_states(plan, view, seed=None):
    firsts = (first_words(plan, step, requests[0]) for step, requests in view.passes)
    return [states_behind(words, number, seed) for number, words in enumerate(firsts)]


def replay(plan, matrices, view):
    provider = Replay(plan, matrices, view.seed)
    return [provider.run(*each) for each in view.passes]


def uniformity(received):
    (test := Uniformity()).add(received)
    assert test.size
    return test.p()


def repeats(received):
    (test := Repeats()).add(received)
    return test.finish()[0]
