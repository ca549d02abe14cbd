"""A row of an audit is one scheme at one setting. This module says what a setting is, and names the rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from orchestration.audit.result import SchemeResult
from orchestration.audit.scoring.hits import ScoredConversation
from user_node.policy import Policy
from user_node.records.ledger import ConversationEntry
from user_node.scheme import Scheme

Setting = dict[str, Any]

_PARTS_IN_WORDS = {
    "text_step": "changes the text before it is sent",
    "encoder": "disguises the states that are sent",
    "traffic": "changes which states are sent, and when",
    "finisher": "picks the reply on your machine",
    "model_trainer": "retrains the model",
    "protocol": "talks to the provider by a protocol of its own",
}


def about(scheme: Scheme | None) -> str:
    """A scheme that does not describe itself is described by its parts' docstrings, or else by their kinds."""
    if scheme is None:
        return "This scheme is not built in, and its plugin was not loaded."
    parts = {words: part for name, words in _PARTS_IN_WORDS.items() if (part := getattr(scheme, name))}
    docstrings = (part.__doc__ or "" for part in parts.values() if isinstance(part, type | FunctionType))
    own = " ".join(word for each in docstrings for word in each.split("\n\n")[0].split())
    return scheme.about or own or f"It {', and '.join(parts) or 'sends the states unchanged'}."


def by_setting(
    scored: Sequence[ScoredConversation], scheme: Scheme | None, models: Mapping[str, str]
) -> list[tuple[Setting, list[ScoredConversation]]]:
    """Groups one scheme's conversations. `models` names each fingerprint, and is empty for an upstream."""
    policies: dict[Policy, str] = {}
    groups: dict[str, tuple[Setting, list[ScoredConversation]]] = {}
    editions = list(dict.fromkeys(each.truth.entry.edition for each in scored))
    for each in scored:
        entry, setting = each.truth.entry, Setting()
        if scheme is None or scheme.text_step:
            setting["policy"] = _policy_name(entry.settings.policy, policies)
        if models:
            setting |= _split_setting(entry, models[entry.model])
        if scheme and "objective" in scheme.setting_names and "objective" not in setting:
            setting["objective"] = "quick"  # The key is from before there was another.
        if len(editions) > 1:  # A plugin that was edited between runs may be another scheme altogether.
            setting["edition"] = editions.index(entry.edition) + 1
        groups.setdefault(repr(sorted(setting.items())), (setting, []))[1].append(each)
    return list(groups.values())


def _policy_name(policy: Policy, named: dict[Policy, str]) -> str:
    """A policy's own lists hold the user's text, so it is given a number instead."""
    if policy == Policy(base=policy.base):
        return policy.base
    return named.setdefault(policy, f"custom {len(named) + 1}")


def _split_setting(entry: ConversationEntry, model: str) -> Setting:
    setting = entry.scheme_settings
    if entry.recipe and entry.recipe.steps:
        setting |= {"steps": entry.recipe.steps, "target": entry.recipe.target}
    given = entry.settings.model_dump(include={"wire", "pad"}, exclude_none=True)
    return setting | given | {"split": entry.split, "model": model}


def labels(rows: Sequence[SchemeResult]) -> list[str]:
    """Names each row by its scheme, and by whatever tells it from the scheme's other rows."""
    named, taken = [], Counter[str]()
    for row in rows:
        same_scheme = [other for other in rows if other.scheme == row.scheme]
        peers = [other.settings for other in same_scheme if other.upstream == row.upstream]
        parts = ["upstream"] if row.upstream and len(peers) < len(same_scheme) else []
        parts += [
            f"{name}={value}"
            for name, value in row.settings.items()
            if any(name not in peer or peer[name] != value for peer in peers)
        ]
        taken[label := f"{row.scheme} ({', '.join(parts)})" if parts else row.scheme] += 1
        named.append(label if taken[label] == 1 else f"{label} {taken[label]}")
    return named
