"""Faulty builds, with one for each pad and each seed. Every one of them still gives the right answers.

Each takes pytest's `monkeypatch`, and must reach the user and the dealer alike.
"""

import hashlib
import sys
from itertools import count

import numpy as np

from dealer_node import servicer
from orchestration import scratch_dealer
from splitveil.sealed import linear, party, roles, weights
from splitveil.sealed.party import Role
from splitveil.sealed.randomness import Stream, node_seeds


def _spoil_draws(monkeypatch, role, spoils, spoilt=np.zeros_like):
    """`spoils` is given the name of the function that draws, and how many draws it has made before in this pass."""
    honest = party.Party.__init__

    class Spoiling:
        def __init__(self, stream):
            self.stream, self.draws = stream, {}

        def words(self, shape):
            caller, words = sys._getframe(1).f_code.co_name, self.stream.words(shape)
            return spoilt(words) if spoils(caller, next(self.draws.setdefault(caller, count()))) else words

    def spoiling(self, own, streams, *rest, **more):
        honest(
            self, own, {key: Spoiling(each) if key is role else each for key, each in streams.items()}, *rest, **more
        )

    monkeypatch.setattr(party.Party, "__init__", spoiling)


def skip_mask(monkeypatch):
    """The user sends its input states with no mask."""
    _spoil_draws(monkeypatch, Role.USER, lambda caller, number: (caller, number) == ("_hide", 0))


def skip_later_masks(monkeypatch):
    _spoil_draws(monkeypatch, Role.USER, lambda caller, number: caller == "_hide" and number > 0)


def skip_one_later_mask(monkeypatch):
    """The value under it has a share at the dealer, and so looks random even to a provider that adds its own."""
    _spoil_draws(monkeypatch, Role.USER, lambda caller, number: (caller, number) == ("_hide", 1))


def skip_masks_of_bits(monkeypatch):
    _spoil_draws(monkeypatch, Role.USER, lambda caller, _: caller == "open_bits")


def skip_pads_of_matrices(monkeypatch):
    _spoil_draws(monkeypatch, Role.USER, lambda caller, _: caller == "__call__")


def keep_used_pads(monkeypatch):
    honest = linear.Part.__call__

    def keeping(self, own, x):
        before = self._pads, self._products
        product = honest(self, own, x)
        if len(before[0]) >= len(x):
            self._pads, self._products = before
        return product

    monkeypatch.setattr(linear.Part, "__call__", keeping)


def reuse_masks(monkeypatch):
    """Every pass has the user's masks of the first pass."""
    honest = roles._Conversation._streams

    def streams(self):
        return {role: Stream(self._seeds[role], 0) if role is Role.USER else s for role, s in honest(self).items()}

    monkeypatch.setattr(roles._Conversation, "_streams", streams)


def skip_the_providers_masks(monkeypatch):
    _spoil_draws(monkeypatch, Role.PROVIDER, lambda caller, _: caller == "_hide")


def skip_the_providers_masks_of_bits(monkeypatch):
    _spoil_draws(monkeypatch, Role.PROVIDER, lambda caller, _: caller == "open_bits")


def skip_pads_of_corrections(monkeypatch):
    _spoil_draws(monkeypatch, Role.PROVIDER, lambda caller, _: caller == "deal")


def _derive_seeds(monkeypatch, derive):
    for module in servicer, roles:
        monkeypatch.setattr(module, "node_seeds", derive)


def own_seed_for_the_user(monkeypatch):
    _derive_seeds(monkeypatch, lambda seed: (node_seeds(seed)[1],) * 2)


def users_seed_from_the_providers(monkeypatch):
    _derive_seeds(monkeypatch, lambda seed: (hashlib.sha256(node_seeds(seed)[1]).digest(), node_seeds(seed)[1]))


def dealers_seed_for_the_provider(monkeypatch):
    _derive_seeds(monkeypatch, lambda seed: (node_seeds(seed)[0], seed))


def one_seed_for_all(monkeypatch):
    monkeypatch.setattr(scratch_dealer, "draw_seed", lambda: bytes(32))


def seeds_that_can_be_predicted(monkeypatch):
    numbers = count()
    monkeypatch.setattr(scratch_dealer, "draw_seed", lambda: next(numbers).to_bytes(32))


def one_seed_for_all_weights(monkeypatch):
    honest = weights.Weights.read

    def read(*arguments, **more):
        object.__setattr__(made := honest(*arguments, **more), "seed", bytes(32))
        return made

    monkeypatch.setattr(weights.Weights, "read", read)
