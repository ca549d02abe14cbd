"""The dealer's limits on each client, and the roles that its certificates name."""

from enum import StrEnum

from pydantic import Field

from splitveil.wire.limits import ClientLimits
from splitveil.wire.transport import MAX_CALLS


class Role(StrEnum):
    USER = "user"
    PROVIDER = "provider"

    def certificate_name(self, client: str) -> str:
        """The dealer writes this name, and ignores the one in a request, so no client chooses its own role."""
        return f"{self}:{client}"


class DealerLimits(ClientLimits):
    conversations: int = Field(default=16, ge=1, le=MAX_CALLS // 4)  # open at once
    cache_mib: int = Field(default=4096, ge=1)  # over all of a user's conversations
    upload_mib: int = Field(default=64 << 10, ge=1)  # a provider's masked weights, on disk
