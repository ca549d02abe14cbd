"""What was said, a line for each turn."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from splitveil.files import touch_private
from user_node.settings import ConversationSettings

FORMAT = 1


@dataclass(frozen=True)
class Turn:
    number: int
    prompt: str  # without marks
    reply: str
    sent_prompt: str
    sent_reply: str
    finish: str  # stop, length, or interrupted
    swaps: list[tuple[str, str, str]]  # kind, real value, stand-in
    warnings: list[str]


def append_turn(path: Path, settings: ConversationSettings, turn: Turn) -> None:
    line = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "run": settings.run,
        "conversation": settings.name,
        "turn": turn.number,
        "scheme": settings.scheme,
        **{name: value for name, value in vars(turn).items() if name != "number"},
    }
    # One unbuffered write, so that lines from conversations that end together never mix.
    with touch_private(path).open("ab", buffering=0) as file:
        file.write(json.dumps(line).encode() + b"\n")
