"""A provider's config says what it is willing to give away, and how much of it one client may use."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import Field

from splitveil.errors import BadInput
from splitveil.sealed.wire import FindDealer
from splitveil.wire.limits import ClientLimits
from splitveil.wire.transport import MAX_CALLS

WITHHOLDABLE = ("gradients", "logprobs", "states")
DEFAULT_CACHE_MIB = 4096


class Limits(ClientLimits):
    conversations: int = Field(default=256, ge=1, le=MAX_CALLS // 4)  # open at once
    sealed: int = Field(default=16, ge=1, le=MAX_CALLS // 4)  # of those; each takes far more memory than its cache
    cache_mib: int | None = Field(default=None, ge=1)  # None is the provider's whole cache
    message_mib: int = Field(default=512, ge=1, le=512)
    gradients: int = Field(default=1_000_000, ge=1, lt=1 << 63)  # calls a day
    guesses: int = Field(default=15, ge=0, le=15)  # in one step

    @property
    def calls(self) -> int:
        """More calls than conversations may be open, so that a client with all of those open can still train."""
        return self.conversations + 256


@dataclass(frozen=True)
class ProviderConfig:
    split: int  # how many first layers the client gets
    tail: int = 0  # how many last layers it gets, with the head
    withheld: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    cache_mib: int = DEFAULT_CACHE_MIB  # for all clients together
    find_dealer: FindDealer | None = None  # without one, sealed is refused

    def __post_init__(self) -> None:
        check_withheld(self.withheld)


def check_withheld(withheld: Sequence[str]) -> None:
    """A misspelt name must not leave the provider giving out what it meant to keep."""
    if unknown := [name for name in withheld if name not in WITHHOLDABLE]:
        raise BadInput(f"--withhold takes one of {', '.join(WITHHOLDABLE)} at a time, not {unknown[0]!r}")
