"""How much of what is private `standin` finds unmarked, and how much of what a task needs it leaves alone."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from orchestration.evaluation.detection_sets import EXAMPLES, Label, code_excerpts, read_iob2, read_rows
from splitveil.errors import BadInput
from splitveil.files import read_text
from splitveil.progress import Progress, tracked
from user_node.messages.marks import Marked
from user_node.policy import Policy
from user_node.rng import KeyedRandom
from user_node.standin.detect.ner import Tagger, run_model
from user_node.standin.kinds import DATES
from user_node.standin.step import StandIns
from user_node.standin.text.places import is_known_place
from user_node.standin.text.wordlists import word_set
from user_node.text import Outgoing

_UNSCORED_LABELS = ("TITLE", "AGE", "NRP")
# The only words of a labelled span that may be sent. They say what sort of thing it is, not which.
_GENERIC = {
    "STREET_ADDRESS": word_set(
        """the corner of and street st road rd avenue ave boulevard blvd lane ln drive court ct place pl square sq
        terrace crescent close way highway hwy parkway pkwy circle alley plaza apartment apt suite ste unit flat floor
        box po"""
    ),
    "ORGANIZATION": word_set(
        """the of and for s inc incorporated llc llp ltd limited plc corp corporation co company gmbh ag university
        college school academy institute hospital clinic bank group holdings partners associates foundation
        association society council church museum center centre"""
    ),
    "PERSON": word_set("mr mrs ms miss dr"),
    "DOMAIN_NAME": word_set("http https"),
    "GPE": word_set("the of and"),
}
_STAND_IN_WORDS = word_set("example")  # every stand-in e-mail address and link has it
_MOST_SENTENCES = 80  # WikiNEuRal has thousands in each language.
_PART = re.compile(r"[^\W_]+")

Send = Callable[[str], Outgoing | None]
"""What would be sent of a conversation's first message, or None if it is refused."""


def measure(data: Path | None, progress: Progress, tagger: Tagger = run_model) -> dict[str, Any]:
    """Without `data`, only the example sets are measured."""
    tagger = cache(tagger)  # Both policies read the same texts.
    default, strict = _sender(Policy(), tagger), _sender(Policy(base="strict"), tagger)
    figures: dict[str, Any] = {}
    if data is not None:
        labelled, prompts = read_rows(data / "presidio-synth.json"), read_rows(data / "mt-bench.jsonl")
        figures["presidio"] = {
            name: {
                form: _presidio(tracked(labelled, f"Presidio, {name}, {form}", progress), send, form, name == "default")
                for form in ("as_is", "lower_cased")
            }
            for name, send in (("strict", strict), ("default", default))
        }
        figures["mt_bench"] = _unchanged(tracked(prompts, "MT-Bench", progress), default)
        if (dialogues := data / "mt-bench-101.jsonl").exists():
            turns = [row["history"][0]["user"] for row in read_rows(dialogues)[1::2]]
            same = [_is_unchanged(default(turn)) for turn in tracked(turns, "MT-Bench-101", progress)]
            figures["mt_bench_101"] = _share("unchanged", same)
        figures["people_abroad"] = {
            path.stem: {
                name: _people(tracked(_with_people(path), f"People, {path.stem}, {name}", progress), send)
                for name, send in (("strict", strict), ("default", default))
            }
            for path in sorted([*data.glob("uner/*.iob2"), *data.glob("wikineural/*.conllu")])
        }
        figures["code"] = {
            language: _lines_unchanged(tracked(code_excerpts(language), f"Code, {language}", progress), default)
            for language in ("python", "javascript")
        }
    figures["cases"] = {
        name: _cases(tracked(read_rows(EXAMPLES / f"{name}.jsonl"), name, progress), default)
        for name in ("reported", "variants", "prompts", "languages", "mixed", "syntax", "messages", "formats", "latest")
    }
    figures["examples"] = {
        name: _both_directions(tracked(read_rows(EXAMPLES / f"{name}.jsonl"), name, progress), default)
        for name in ("tickets", "clinical", "code")
    }
    return figures


def sent_parts(text: str, label: Label, outgoing: Outgoing) -> list[str]:
    """The identifying words and numbers of a labelled span that reach the provider."""
    swapped = bytearray(len(text))
    for swap in outgoing.swaps:
        swapped[slice(*swap.real)] = b"\1" * (swap.real.end - swap.real.start)
    # A moved date may keep its month or year, so it is judged whole. Any other stand-in is searched like plain text.
    readable = outgoing.text
    for swap in reversed(outgoing.swaps):
        if swap.kind in DATES and text[slice(*swap.real)] != outgoing.text[slice(*swap.sent)]:
            readable = f"{readable[: swap.sent.start]} {readable[swap.sent.end :]}"
    words = set(_PART.findall(readable.lower())) - _STAND_IN_WORDS
    parts = [
        p for p in _PART.finditer(text, label.start, label.end) if p[0].lower() not in _GENERIC.get(label.kind, ())
    ]
    return [p[0] for p in parts if not all(swapped[p.start() : p.end()]) or (len(p[0]) > 3 and p[0].lower() in words)]


def is_excused(text: str, label: Label, labels: list[Label]) -> bool:
    """A well-known place outside an address, or a bare date: no day in it, or nobody for it to belong to."""
    value, kinds = text[label.start : label.end], {other.kind for other in labels}
    if label.kind == "GPE":
        return is_known_place(value) and "STREET_ADDRESS" not in kinds
    if label.kind == "DATE_TIME":
        has_owner = "PERSON" in kinds or re.search(r"\b(?:born|birth\w*)\b", text, re.IGNORECASE)
        return not has_owner or bool(re.fullmatch(r"\d{4}|[A-Za-z]+", value))
    return False


def _presidio(rows: Iterable[dict[str, Any]], send: Send, form: str, excusing: bool) -> dict[str, Any]:
    outcomes: list[tuple[str, int, bool, bool]] = []
    refused = 0
    for row in rows:
        text = "".join(c.lower()[0] for c in row["full_text"]) if form == "lower_cased" else row["full_text"]
        labels = [Label(span["entity_type"], span["start_position"], span["end_position"]) for span in row["spans"]]
        outgoing = send(text)
        refused += outgoing is None
        for label in labels:
            if label.kind not in _UNSCORED_LABELS:
                # A refusal sends nothing, but counts as a miss: refusing everything must not score well.
                hidden = outgoing is not None and not sent_parts(text, label, outgoing)
                outcomes.append(
                    (label.kind, row["template_id"] % 2, hidden, excusing and is_excused(text, label, labels))
                )
    scored = [(kind, half, hidden) for kind, half, hidden, excused in outcomes if not excused]
    return {
        **_share("hidden", [hidden for _, _, hidden in scored]),
        "held_out": _share("hidden", [hidden for _, half, hidden in scored if half == 1]),
        "nothing_excused": _share("hidden", [hidden for _, _, hidden, _ in outcomes]),
        "missed": dict(Counter(kind for kind, _, hidden in scored if not hidden).most_common()),
        "texts_refused": refused,
    }


def _is_unchanged(outgoing: Outgoing | None) -> bool:
    return outgoing is not None and not outgoing.swaps


def _unchanged(prompts: Iterable[dict[str, Any]], send: Send) -> dict[str, Any]:
    lines = read_text(EXAMPLES / "mt-bench-personal.txt").splitlines()
    personal = {int(line.split()[0]) for line in lines if line[:1].isdecimal()}
    same = {p["question_id"]: _is_unchanged(send(p["turns"][0])) for p in prompts}
    impersonal = {number: unchanged for number, unchanged in same.items() if number not in personal}
    return {
        **_share("unchanged", list(impersonal.values())),
        "changed": [number for number, unchanged in impersonal.items() if not unchanged],
        "held_out": _share("unchanged", [unchanged for number, unchanged in impersonal.items() if number % 2]),
        "all_turns": _share("unchanged", list(same.values())),
    }


def _with_people(path: Path) -> list[tuple[str, list[Label]]]:
    named = [(text, labels) for text, labels in read_iob2(path) if any(label.kind == "PER" for label in labels)]
    return named if path.suffix == ".iob2" else random.Random(0).sample(named, min(len(named), _MOST_SENTENCES))


def _people(sentences: Iterable[tuple[str, list[Label]]], send: Send) -> dict[str, Any]:
    """Hiding everything would hide every person, so the share of other letters that are sent stands beside it."""
    hidden, kept, refused = [], [], 0
    for text, labels in sentences:
        outgoing = send(text)
        refused += outgoing is None
        people = (label for label in labels if label.kind == "PER")
        hidden += [outgoing is not None and not sent_parts(text, label, outgoing) for label in people]
        named = {at for label in labels for at in range(label.start, label.end)}
        swapped = {at for swap in outgoing.swaps for at in range(*swap.real)} if outgoing else range(len(text))
        kept += [at not in swapped for at, letter in enumerate(text) if letter.isalpha() and at not in named]
    return {**_share("hidden", hidden), "other_letters": _share("kept", kept), "texts_refused": refused}


def _lines_unchanged(excerpts: Iterable[str], send: Send) -> dict[str, Any]:
    unchanged = []
    for text in excerpts:
        outgoing, lines = send(text), range(text.count("\n") + 1)
        spans = [swap.real for swap in outgoing.swaps] if outgoing else [(0, len(text))]
        changed = {n for a, b in spans for n in range(text.count("\n", 0, a), text.count("\n", 0, b) + 1)}
        unchanged += [number not in changed for number in lines]
    return _share("unchanged", unchanged)


def case_faults(case: dict[str, Any], outgoing: Outgoing | None) -> tuple[list[str], list[str]]:
    """Gives the values of a case that should have been hidden and were not, and those that should have been kept."""
    if outgoing is None:
        return case["must_hide"], case["must_keep"]
    sent = outgoing.text
    return [value for value in case["must_hide"] if value in sent], [
        value for value in case["must_keep"] if value not in sent
    ]


def _cases(cases: Iterable[dict[str, Any]], send: Send) -> dict[str, Any]:
    passed, hidden, failed, refused = [], [], Counter[str](), 0
    for case in cases:
        outgoing = send(case["text"])
        leaked, lost = case_faults(case, outgoing)
        refused += outgoing is None
        passed.append(outgoing is not None and not leaked and not lost)
        hidden += [value not in leaked for value in case["must_hide"]]
        if not passed[-1]:
            failed[case["kind"]] += 1
    return {**_share("passed", passed), "values": _share("hidden", hidden), "failed": failed, "texts_refused": refused}


def _both_directions(rows: Iterable[dict[str, Any]], send: Send) -> dict[str, Any]:
    hidden, kept = [], []
    for row in rows:
        text = row["text"]
        outgoing = send(text)
        for value in row["hide"]:
            kinds = ("STREET_ADDRESS", "ORGANIZATION", "PERSON")  # These sets do not say which a value is.
            places = [match.span() for match in re.finditer(re.escape(value), text)]
            hidden.append(
                outgoing is not None
                and all(any(not sent_parts(text, Label(k, *place), outgoing) for k in kinds) for place in places)
            )
        kept += [outgoing is not None and outgoing.text.count(value) >= text.count(value) for value in row["keep"]]
    return {"hide": _share("hidden", hidden), "keep": _share("kept", kept)}


def _sender(policy: Policy, tagger: Tagger) -> Send:
    def send(text: str) -> Outgoing | None:
        try:
            # Public texts need no secret key, and a fixed one makes the figures repeat.
            return StandIns(policy, KeyedRandom(b"measure").child(text), tagger).hide(Marked(text))
        except BadInput:
            return None

    return send


def _share(name: str, outcomes: list[bool]) -> dict[str, Any]:
    return {name: sum(outcomes), "of": len(outcomes), "share": sum(outcomes) / len(outcomes) if outcomes else None}
