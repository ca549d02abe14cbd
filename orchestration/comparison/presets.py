"""A preset is a comparison that is ready to run: its schemes, its conditions and a script."""

import json
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from orchestration.comparison.conditions import Grid
from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from splitveil.files import write_private

PROMPTS, PROMPT_CHARACTERS, REPLY_TOKENS = 12, 140, 8
_UNTRAINED = "plain", "standin", "head-only", "noise", "descent"
_TRAINED = "tag", "tortuga", "mixed", "rotate", "adversarial", "sgt", "parallel", "standin+parallel", "redact", "blur"


class Preset(NamedTuple):
    schemes: list[tuple[str, Grid]]
    conditions: dict[str, Any]


def find_preset(name: str, size: str) -> Preset:
    """The frontier is every scheme but sealed, at its default settings."""
    if name != "frontier":
        raise BadInput(f"there is no preset {name!r}: use frontier")
    quick = size == "quick"
    schemes: list[tuple[str, Grid]] = [(scheme, {}) for scheme in _UNTRAINED]
    schemes += [(scheme, {"length": 96} if quick else {}) for scheme in _TRAINED]
    return Preset(schemes, {"model": "distilgpt2", "split": 2} if quick else {"budget": "full"})


def write_script(path: Path, corpus: Path | None) -> Path:
    """Each conversation is the opening of one of the corpus's held-out messages, the long ones first."""
    held_out = Corpus.load(corpus).split()[1]
    texts = [text.replace("<", " ") for role in ("user", "assistant") for text in held_out.texts(role)]
    texts = sorted((text for text in texts if text.strip()), key=lambda text: len(text) < PROMPT_CHARACTERS)[:PROMPTS]
    lines = [{"turns": textwrap.wrap(text, PROMPT_CHARACTERS)[:1], "max_new_tokens": REPLY_TOKENS} for text in texts]
    write_private(path, "".join(json.dumps(line) + "\n" for line in lines).encode())
    return path
