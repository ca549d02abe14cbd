"""The audit of an upstream record. The server got text, so the one attack is to read it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from orchestration.audit.attacking import Findings, Reading
from orchestration.audit.exhibits import Exhibit, exhibit
from orchestration.audit.readable import readable_text
from orchestration.audit.scoring import METRICS, Scored, score
from orchestration.audit.statistics import summarise
from orchestration.audit.truth import Truth, align
from orchestration.audit.verdict import in_words
from orchestration.audit.words import BlindToWords, Words
from provider_node.evidence.streams import Stream
from provider_node.log import Call
from splitveil.corpus import Corpus
from user_node.ledger import ConversationEntry, MessageEntry, Recorded
from user_node.prompt import Placed
from user_node.schemes.standin import STANDIN
from user_node.upstream.record import Record, Request, Response

SCHEME, BESIDE_A_LOG, ATTACK = STANDIN.name, f"{STANDIN.name} (upstream)", "reading"
NOTE = "The upstream's figures count words as tokens, and cover only the requests that were recorded."

Exchange = tuple[Request, Response | None]


def add_upstream(figures: dict[str, Any], exhibits: list[Exhibit], path: Path, corpus: Corpus) -> None:
    """Adds the record's part to an audit."""
    conversations, damaged = _read(path)
    figures["void"] += [f"line {number} of {path} is damaged" for number in damaged]
    if not conversations:
        return
    words, findings = Words(), Findings(readings={ATTACK: {}})
    blind, name = BlindToWords(corpus, words), BESIDE_A_LOG if SCHEME in figures["schemes"] else SCHEME
    scored = [score(_truth(each, words, findings), findings, blind, words) for each in conversations]
    figures["schemes"][name] = _figures(scored, findings, bool(figures["void"]))
    figures["attacks"][ATTACK] = "Reads the text that an upstream server was sent, and its replies."
    figures["notes"] += [NOTE, *_sent_elsewhere(scored)]
    best = dict.fromkeys(("prompt_tokens", "reply_tokens"), ATTACK)
    exhibits += [exhibit(each, findings, best)._replace(scheme=name) for each in scored]


def _read(path: Path) -> tuple[list[list[Exchange]], list[int]]:
    lines = list(Record(path).read())
    responses = {line.id: line for line in lines if isinstance(line, Response)}
    conversations: dict[tuple[str, str], list[Exchange]] = {}
    for line in lines:
        if isinstance(line, Request):
            conversations.setdefault((line.settings.run, line.conversation), []).append((line, responses.get(line.id)))
    return list(conversations.values()), [line for line in lines if isinstance(line, int)]


def _messages(exchanges: Sequence[Exchange]) -> Iterator[MessageEntry]:
    """Each once, though every request repeats the history. What was sent is taken from the body itself."""
    seen = set()
    for request, response in exchanges:
        for place, (sent, real) in enumerate(zip(json.loads(request.body)["messages"], request.real, strict=True)):
            if (key := (place, sent["content"], real.text)) not in seen:
                seen.add(key)
                role = "history" if sent["role"] == "assistant" and not real.generated else sent["role"]
                message = MessageEntry(turn=0, role=role, real=real.text, sent=sent["content"], tokens=[])
                yield message.model_copy(update={"swaps": real.swaps, "marked": real.marked})
        if response:
            seen.add((len(request.real), response.text, response.restored))
            yield MessageEntry(turn=0, role="assistant", real=response.restored, sent=response.text, tokens=[])


def _truth(exchanges: Sequence[Exchange], words: Words, findings: Findings) -> Truth:
    """The conversation as one stream of words, all of which the attack reads."""
    messages, tokens = list(_messages(exchanges)), list[int]()
    for message in messages:
        for token, span in zip(words.encode(message.sent), words.offsets(message.sent), strict=True):
            message.tokens.append(Placed(len(tokens), token, *span))
            tokens.append(token)
    stream = Stream(Call(0, "upstream", "", "", "", 0), 0, torch.float32, torch.empty(len(tokens), 0))
    findings.readings[ATTACK][stream] = Reading(torch.tensor(tokens))
    watched = list(dict.fromkeys(value for request, _ in exchanges for value in request.settings.watch))
    entry = ConversationEntry(
        settings=exchanges[0][0].settings.model_copy(update={"watch": watched}), model="", split=0
    )
    return align(Recorded(0, entry, messages, {0: [b""]}), {b"": stream}, words)


def _figures(scored: Sequence[Scored], findings: Findings, void: bool) -> dict[str, Any]:
    figures: dict[str, Any] = {metric: summarise(scored, metric) for metric in METRICS}
    prompts = [passage for each in scored for passage in each.truth.passages if not passage.is_reply]
    readable = (text for each in prompts for text in readable_text(each, findings.readings[ATTACK][each.stream]))
    runs = dict.fromkeys(each.truth.entry.settings.run for each in scored)
    by_run = {run: [each for each in scored if each.truth.entry.settings.run == run] for run in runs}
    figures |= {
        "conversations": len(scored),
        "quality": {"not_measured": "an upstream's model cannot be run here"},
        "attacks": {ATTACK: {metric: figures[metric]["recovered"] for metric in METRICS}},
        "not_run": {},
        "imitation_shortfall": "",
        "linking": None,
        "proved": STANDIN.proof,
        "ranks": {},
        "each_secret": [line for each in scored for line in _each_secret(each)],
        "readable": list(dict.fromkeys(readable)),
        "by_position": [],
        "breakdown": [
            {"run": run} | {metric: summarise(own, metric) for metric in METRICS} for run, own in by_run.items()
        ],
        "verdict": "void" if void else "leaks",  # The words around the secrets went as text.
    }
    return figures | {"in_words": in_words(figures)}


def _each_secret(scored: Scored) -> Iterator[dict[str, Any]]:
    secrets = [secret for secret in scored.truth.secrets if secret.kind != "hidden"]
    for secret, hit, blind in zip(secrets, scored.attacks[ATTACK]["secrets"], scored.blind["secrets"], strict=True):
        about = {"conversation": scored.truth.entry.settings.name, "value": secret.value, "kind": secret.kind}
        yield about | {"recovered": bool(hit), "by": [ATTACK] * bool(hit), "blind": blind}


def _sent_elsewhere(scored: Sequence[Scored]) -> list[str]:
    """Scores go by conversation, but an application may carry a value from one to the next."""
    truths = [each.truth for each in scored]
    values = {secret.value.casefold() for each in truths for secret in each.secrets if secret.kind == "marked"}
    sent = "\n".join(passage.message.sent for each in truths for passage in each.passages).casefold()
    count = sum(len(value) >= 4 and value in sent for value in values)
    return [f"{count} marked values occur as written somewhere in what the upstream saw."] * bool(count)
