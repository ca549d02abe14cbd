"""What is hidden besides the marked spans."""

import re
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, field_validator

from splitveil.errors import BadInput, explain
from splitveil.files import read_text

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    base: Literal["default", "strict", "marked"] = "default"  # "marked" runs no detector
    allow: tuple[Phrase, ...] = ()
    deny: tuple[Phrase, ...] = ()
    patterns: tuple[str, ...] = ()

    @field_validator("patterns")
    @classmethod
    def _patterns_compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for number, pattern in enumerate(patterns, 1):
            try:
                re.compile(pattern)
            except (re.error, OverflowError):
                raise ValueError(f"pattern {number} is not a regular expression") from None
        return patterns

    @classmethod
    def load(cls, name_or_path: str) -> "Policy":
        if name_or_path in ("default", "strict", "marked"):
            return cls.model_validate({"base": name_or_path})
        path = Path(name_or_path)
        if not path.exists():
            raise BadInput(f"no policy {name_or_path}; give default, strict, marked or a YAML file")
        try:
            # Every scalar stays text: YAML would otherwise read a denied 0123 as 83, and "no" as false.
            return cls.model_validate(yaml.load(read_text(path), _Loader) or {})
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            raise BadInput(f"{path} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
        except ValidationError as error:
            raise BadInput(f"{path}: {explain(error)}") from None


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:  # type: ignore[type-arg]
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise BadInput("the policy gives a key twice, which would drop the first; join the two")
        return mapping
