"""Reading a transcript back."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from splitveil.errors import BadInput
from splitveil.files import check_format
from user_node.transcript import FORMAT


def read_transcript(path: Path) -> Iterator[dict[str, Any]]:
    """Each turn's line. One of a newer format is refused, and so is one that is damaged."""
    for number, turn in _lines(path):
        if turn is None:
            raise BadInput(f"{path}, line {number}: this is not a turn of a transcript")
        yield turn


def check_transcript(path: Path) -> None:
    """Before adding to it. A line that a full disk cut short is no reason to stop, and a newer format is."""
    if path.exists():
        for _ in _lines(path):
            pass


def _lines(path: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                turn = json.loads(line)
                check_format(path, turn["format"], FORMAT)
            except (ValueError, KeyError, TypeError):
                turn = None
            yield number, turn
