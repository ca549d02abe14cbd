"""Shares, and the ways in which they travel. Nothing else in the package sends or receives.

A shared value is the sum of three arrays of words, one for each role, modulo 2^64 or a stated smaller power of two.
Bits above that power mean nothing. The dealer's share never depends on an input or on an opened value, so a share may
be multiplied by a constant, but not by anything that was opened.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

from splitveil.compiling import compiled
from splitveil.sealed.messages import CorrectionsIn, CorrectionsOut, Exchange, Shape, Words
from splitveil.sealed.randomness import Stream


class Role(StrEnum):
    USER = "user"
    PROVIDER = "provider"
    DEALER = "dealer"


def fixed(values: ArrayLike, fraction: int) -> Words:
    """Real numbers in fixed point, with `fraction` bits after the point."""
    words: Words = np.rint(np.asarray(values, np.float64) * 2.0**fraction).astype(np.int64)
    return words


def reals(words: Words, fraction: int) -> NDArray[np.float32]:
    return np.asarray(words / 2**fraction, np.float32)


def signed(words: Words, bits: int) -> Words:
    return (words << (64 - bits)) >> (64 - bits)


@register_jitable
def rounded(words: Words, low: int) -> Words:
    return (words + ((1 << low) >> 1)) >> low


@register_jitable
def _over(words: Words, low: int) -> Words:
    return words >> low if low >= 0 else words << -low


@compiled
def _rounded_plus(shares: Words, low: int, sign: int, pads: Words) -> Words:
    sums = np.empty_like(shares)
    for i in range(len(shares)):
        sums[i] = pads[i] + sign * rounded(shares[i], low)
    return sums


@compiled
def _shifted(words: Words, start: int, stop: int, step: int) -> Words:
    lows = np.arange(start, stop, step)
    rows = np.empty((len(lows), len(words)), np.int64)
    for row, low in enumerate(lows):
        for i in range(len(words)):
            rows[row, i] = _over(words[i], int(low))
    return rows


@compiled
def _packed(bits: Words) -> Words:
    octets = np.zeros((len(bits) + 7) >> 3, np.int64)
    for i in range(len(bits)):
        octets[i >> 3] |= (bits[i] & 1) << (~i & 7)
    return octets


@compiled
def _unpacked(octets: Words, count: int) -> Words:
    bits = np.empty(count, np.int64)
    for i in range(count):
        bits[i] = (octets[i >> 3] >> (~i & 7)) & 1
    return bits


@dataclass(slots=True)
class Masked:
    """An opened value: public - mask, modulo 2^bits. `part` is the public at both nodes, and the mask at the dealer."""

    part: Words
    bits: int

    def __getitem__(self, index: Any) -> "Masked":
        return Masked(self.part[index], self.bits)

    def __sub__(self, other: "Masked") -> "Masked":
        return Masked(self.part - other.part, min(self.bits, other.bits))

    def windows(self, lows: range, bits: int) -> Words:
        """The parts of several windows, on a new first axis."""
        assert lows[-1] + bits <= self.bits
        return _shifted(self.part.ravel(), lows.start, lows.stop, lows.step).reshape(-1, *self.part.shape)

    def window(self, low: int, bits: int) -> "Masked":
        """The value over 2^low, modulo 2^bits. It is rounded down or up, as the mask falls."""
        assert low + bits <= self.bits
        return Masked(_over(self.part, low), bits)


class Party:
    """One role in one pass. Every word that it sends is hidden by a word of a stream that the receiver lacks."""

    def __init__(
        self,
        role: Role,
        streams: Mapping[Role, Stream],
        exchange: Exchange | None = None,
        corrections: CorrectionsIn | CorrectionsOut | None = None,
    ) -> None:
        self.role, self.streams = role, streams
        self.is_user, self.is_dealer = role is Role.USER, role is Role.DEALER
        self._exchange, self._corrections = exchange, corrections

    def add(self, shares: Words, constant: Words | int) -> Words:
        return shares + constant if self.is_user else shares

    def offset(self, x: Masked, constant: int) -> Masked:
        return x if self.is_dealer else Masked(x.part + constant, x.bits)

    def open(self, shares: Words, low: int, bits: int) -> Masked:
        """Truncate and open at once: the value over 2^low, wrong by at most 1.5, modulo 2^bits.

        Each role rounds its own share. That cannot wrap, because the result lives in a ring that is smaller by `low`
        bits. The shares must be right modulo 2^(low + bits).
        """
        return self.open_all((shares, low, bits))[0]

    def open_all(self, *values: tuple[Words, int, int]) -> list[Masked]:
        """Several openings in one message each way."""
        parts = []
        for shares, low, bits in values:
            assert low + bits <= 64
            parts.append((self._hide(shares, low), bits))
        if self.is_dealer:
            return [Masked(mask, bits) for mask, bits in parts]
        return [Masked(mine + theirs, bits) for (mine, bits), theirs in zip(parts, self._link.swap(parts), strict=True)]

    def open_bits(self, shares: Words, bits: int) -> Words:
        """Open what the nodes alone share by XOR. Gives the masked bits to the nodes, and the mask to the dealer."""
        if bits == 1:  # Eight go in a byte, whose spare bits are padded like the rest.
            return _unpacked(self.open_bits(_packed(shares.ravel()), 8), shares.size).reshape(shares.shape)
        if self.is_dealer:
            part = self.streams[Role.USER].words(shares.shape) ^ self.streams[Role.PROVIDER].words(shares.shape)
        else:
            part = shares ^ self.streams[self.role].words(shares.shape)
            part = part ^ self._link.swap([(part, bits)])[0]
        return part & ((1 << bits) - 1)

    def deal(
        self, secret: Words, shape: Shape, bits: int, subtract: Callable[[Words, Words], Words] = np.subtract
    ) -> Words:
        """Share the dealer's `secret` between the nodes, whose own `secret` is not read.

        The provider's share comes from its stream, and the user's is the correction. The dealer gets a copy of that.
        """
        if isinstance(self._corrections, CorrectionsIn):
            return self._corrections.take(shape, bits)
        share = self.streams[Role.PROVIDER].words(shape)
        if isinstance(self._corrections, CorrectionsOut):
            share = subtract(secret, share)
            assert share.shape == shape
            self._corrections.put(share, bits)
        return share

    def between_nodes(self, shares: Words, bits: int = 64) -> Words:
        """The same value, with nothing left at the dealer."""
        dealt = self.deal(shares, shares.shape, bits)
        return np.zeros_like(shares) if self.is_dealer else shares + dealt

    def to_provider(self, shares: Words, pad: Words | None) -> Words:
        """Gives the provider the value less `pad`, which the other two drew from the user's stream and use once."""
        shares = self.between_nodes(shares)
        if self.is_user:
            assert pad is not None
            self._link.tell(shares - pad, 64)
        return shares + self._link.hear(shares.shape, 64) if self.role is Role.PROVIDER else shares

    def to_user(self, shares: Words, low: int, bits: int) -> Words:
        """Gives the user the signed value over 2^low, wrong by at most 1.5. The others get nothing of use."""
        shares = self.between_nodes(rounded(shares, low), bits)
        if self.role is Role.PROVIDER:
            # The spare bits of the last byte would tell the user how the shares wrapped.
            self._link.tell(signed(shares, bits), bits)
        return signed(shares + self._link.hear(shares.shape, bits), bits) if self.is_user else shares

    def finish(self) -> None:
        for channel in (self._corrections, self._exchange):
            if channel is not None:
                channel.finish()

    @property
    def _link(self) -> Exchange:
        assert self._exchange is not None
        return self._exchange

    def _hide(self, shares: Words, low: int) -> Words:
        """A node's rounded share under a fresh pad, or at the dealer what the sum of those exceeds the value by."""
        if self.is_dealer:
            pads = self.streams[Role.USER].words((shares.size,)) + self.streams[Role.PROVIDER].words((shares.size,))
        else:
            pads = self.streams[self.role].words((shares.size,))
        return _rounded_plus(shares.ravel(), low, -1 if self.is_dealer else 1, pads).reshape(shares.shape)
