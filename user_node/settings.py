"""What a user chooses for a conversation or a key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from splitveil.errors import BadInput, explain
from user_node.standin.policy import Policy

DEFAULT_SCHEME = "standin"
DEFAULT_LENGTH = 256  # tokens of a conversation that a key holds for


class ConversationSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scheme: str = DEFAULT_SCHEME
    policy: Policy = Policy()
    system: str | None = None
    watch: list[str] = []
    max_new_tokens: int = Field(default=128, ge=1)
    temperature: float = Field(default=0, ge=0, le=100)
    top_p: float = Field(default=1, ge=1e-6, le=1)
    wire: Literal["bfloat16", "float16"] | None = None  # None sends states in the model's own dtype
    seed: int | None = None
    index: int = 0  # the place in its run, which picks its stream under the seed
    name: str = "chat"
    run: str = ""
    marks: bool = True  # False reads <secret> and <public> as plain text
    record: bool = True  # False keeps it out of the transcript, the ledger and the upstream record


class Choices(TypedDict, total=False):
    """`ConversationSettings` as keyword arguments."""

    scheme: str
    policy: Policy | Mapping[str, Any] | str  # or what `--policy` takes
    system: str | None
    watch: list[str]
    max_new_tokens: int
    temperature: float
    top_p: float
    wire: Literal["bfloat16", "float16"] | None
    seed: int | None
    index: int
    name: str
    run: str
    marks: bool
    record: bool


def settings_of(choices: Choices) -> ConversationSettings:
    loaded = {"policy": Policy.load(policy)} if isinstance(policy := choices.get("policy"), str) else {}
    try:
        return ConversationSettings.model_validate({**choices, **loaded})
    except ValidationError as error:
        raise BadInput(explain(error)) from None


class TrainingSettings(BaseModel):
    """What is left unset is taken from the key being resumed, or else from the scheme."""

    model_config = ConfigDict(extra="forbid")

    steps: int | None = Field(default=None, ge=1)
    corpus: Path | None = None
    length: int | None = Field(default=None, ge=16)
    at_least: int = 0  # the length that a key which is bounded by its length should reach, where the model allows
    target: Literal["labels", "plain"] | None = None
    size: Literal["quick", "full"] | None = None
    options: dict[str, Any] = {}  # the scheme's own dials
    messages: list[list[tuple[str, str]]] = []  # conversations, as roles and texts, for a key that is made for them
    seed: int | None = None
