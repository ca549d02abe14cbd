"""What a server allows each of its clients, as `--limit` sets it."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from splitveil.errors import BadInput, explain


class ClientLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise BadInput(f"--limit {explain(error)}; the limits are {', '.join(cls.model_fields)}") from None
