"""Reading the texts that detection is measured on. Each public set is split once, and half of it is held out."""

import json
import random
import re
import shutil
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from splitveil.errors import BadInput
from splitveil.files import read_text

EXAMPLES = Path(__file__).parent / "data"
_PACKAGES = (
    "cryptography",
    "flask",
    "grpc",
    "jinja2",
    "numpy",
    "pydantic",
    "rich",
    "scipy",
    "transformers",
    "werkzeug",
)
_EXCERPTS, _EXCERPT_LINES = 60, 40
_BETWEEN_TOKENS = re.compile(r" (?=[,.;:!?)»'’])|(?<=[(«'’]) ")  # These spaces come only of cutting into tokens.
_CREDIT = re.compile(r"copyright|\(c\)|©|author|written by|\w@\w+\.\w", re.IGNORECASE)


class Label(NamedTuple):
    kind: str
    start: int
    end: int


def is_held_out(name: str) -> bool:
    return zlib.crc32(name.encode()) % 2 == 1


def read_rows(path: Path) -> list[dict[str, Any]]:
    text = read_text(path)
    try:
        return list(json.loads(text) if path.suffix == ".json" else map(json.loads, text.rstrip().split("\n")))
    except json.JSONDecodeError:
        raise BadInput(f"{path} is not valid JSON") from None


def read_iob2(path: Path, *, held_out: bool = True) -> Iterator[tuple[str, list[Label]]]:
    """Gives the sentences of one half of a Universal NER or WikiNEuRal file, each with its entities."""
    for block in read_text(path).replace("\r\n", "\n").split("\n\n"):
        rows = [line.split("\t") for line in block.splitlines() if line[:1].isdecimal()]
        sentence = re.search(r"^# text = (.*)", block, re.MULTILINE)
        text = sentence[1] if sentence else _BETWEEN_TOKENS.sub("", " ".join(row[1] for row in rows))
        if not rows or is_held_out(text) != held_out:
            continue
        labels, cursor = list[Label](), 0
        for _, token, tag, *_ in rows:
            # A contraction such as "do" is listed as its parts, which the text does not hold.
            start = text.find(token, cursor, cursor + len(token) + (3 if tag == "O" else 30))
            if start >= 0:
                cursor = start + len(token)
                if tag.startswith("I-") and labels and labels[-1].kind == tag[2:]:
                    labels[-1] = labels[-1]._replace(end=cursor)
                elif tag != "O":
                    labels.append(Label(tag[2:], start, cursor))
        yield text, labels


def code_excerpts(language: str, *, held_out: bool = True) -> list[str]:
    """Gives excerpts of installed Python packages, or of the JavaScript that npm is made of, without their credits."""
    if language == "python":
        specs = filter(None, map(find_spec, _PACKAGES))
        roots, pattern = [Path(spec.origin).parent for spec in specs if spec.origin], "*.py"
    else:
        npm = shutil.which("npm")
        roots, pattern = [Path(npm).resolve().parents[1]] if npm else [], "*.js"
    rng, excerpts = random.Random(0), []
    for root in roots:
        names = sorted(str(path.relative_to(root)) for path in root.rglob(pattern) if path.is_file())
        names = [name for name in names if is_held_out(name) == held_out and "test" not in name]
        texts = (read_text(root / name) for name in rng.sample(names, len(names)))
        files = ([line for line in text.splitlines() if line.strip() and not _CREDIT.search(line)] for text in texts)
        # A file with a very long line was minified or generated.
        usable = (lines for lines in files if len(lines) >= _EXCERPT_LINES and max(map(len, lines)) < 300)
        for _, lines in zip(range(_EXCERPTS // len(roots)), usable, strict=False):
            start = rng.randrange(len(lines) - _EXCERPT_LINES + 1)
            excerpts.append("\n".join(lines[start : start + _EXCERPT_LINES]))
    return excerpts
