"""A value that leaked in one of a row's conversations counts as recovered in every one that hid it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestration.audit.result import SECRET_METRICS
from orchestration.audit.rows import Row
from orchestration.audit.scoring.hits import Hits, ScoredConversation, message_read
from orchestration.audit.scoring.mentions import Mentions
from orchestration.audit.scoring.outcomes import trial


def values_read(row: Row, mentions: Mentions) -> dict[str, set[str]]:
    """Returns the values that each attack read anywhere in the row's traffic.

    Where only a text step hid anything, what was sent counts even though an attack misread it.
    """
    found: dict[str, set[str]] = {attack: set() for each in row.scored for attack in each.attacks}
    sent = {value for text in row.other_fields for value in mentions.within(text)}
    for each in row.scored:
        for aligned in each.truth.messages:
            # Where the user's text lacks the value, a stand-in or a wrong guess can match it only by chance.
            if real := mentions.within(aligned.message.real):
                sent |= real & mentions.within(aligned.message.sent)
                for attack in each.attacks:
                    found[attack] |= real & mentions.within(
                        message_read(aligned, row.attacked.guesses[attack], each.chat)
                    )
    if row.sends_in_clear and found:
        found[max(found, key=lambda attack: _tokens_read(row.scored, attack))] |= sent
    return found


def _tokens_read(scored: Sequence[ScoredConversation], attack: str) -> float:
    return sum(sum(each.attacks[attack]["prompt_tokens"]) for each in scored if attack in each.attacks)


def credited(scored: ScoredConversation, found: Mapping[str, set[str]]) -> ScoredConversation:
    attacks, secrets = dict(scored.attacks), scored.truth.secrets
    for attack, values in found.items():
        if any(secret.value in values for secret in secrets):
            hits = attacks.get(attack) or {metric: [0.0] * len(own) for metric, own in scored.blind.items()}
            attacks[attack] = hits | {
                metric: [
                    hit or secret.value in values
                    for secret, hit in zip(scored.truth.secrets_under(metric), hits[metric], strict=True)
                ]
                for metric in SECRET_METRICS
            }
    return replace(scored, attacks=attacks)


def without_repeats(scored: Sequence[ScoredConversation]) -> list[ScoredConversation]:
    """A value that stayed hidden under one stand-in is one trial. Counting it again would narrow the interval."""
    seen, kept = set[object](), []
    for each in scored:
        repeats: dict[str, set[int]] = {metric: set() for metric in each.blind}
        secrets = []
        for metric in SECRET_METRICS:
            for index, secret in enumerate(each.truth.secrets_under(metric)):
                recovered = any(hits[metric][index] for hits in each.attacks.values())
                if (key := trial(secret)) in seen and secret.stand_ins and not recovered:
                    repeats[metric].add(index)
                else:
                    seen.add(key)
                    secrets.append(secret)
        each.truth.repeats = [secret for secret in each.truth.secrets if secret not in secrets]
        each.truth.secrets = secrets
        attacks = {attack: _without(hits, repeats) for attack, hits in each.attacks.items()}
        kept.append(replace(each, attacks=attacks, blind=_without(each.blind, repeats)))
    return kept


def _without(hits: Hits, indices: Mapping[str, set[int]]) -> Hits:
    return {metric: [hit for at, hit in enumerate(own) if at not in indices[metric]] for metric, own in hits.items()}
