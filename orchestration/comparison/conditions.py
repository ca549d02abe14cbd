"""A comparison is given its schemes, and the conditions that they all share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from orchestration.nodes.options import DEFAULT_MODEL

Size = Literal["quick", "full"]
Grid = Mapping[str, Any]
"""This gives each setting's name with one value, or with a list of them."""
Schemes = Mapping[str, Grid] | Sequence[str | tuple[str, Grid]]


class Conditions(BaseModel, extra="forbid"):
    model: str = DEFAULT_MODEL
    split: int | None = None
    tail: int = Field(default=0, ge=0)
    device: str = "auto"
    dtype: str = "float32"
    plugins: list[str] = []
    policy: str | None = None
    max_new_tokens: int | None = Field(default=None, ge=1)
    size: Size = "quick"  # of the training
    budget: Size = "quick"  # of the audit
    attacker_model: str | None = None
    corpus: Path | None = None  # for the training and the attacks
    text: Path | None = None  # This field and the next two are those of `evaluate`.
    questions: Path | None = None
    limit: int | None = Field(default=None, ge=1)

    @property
    def files(self) -> dict[str, Path]:
        """These are the files of text that a run reads, by field."""
        return {name: path for name in ("corpus", "text", "questions") if (path := getattr(self, name))}
