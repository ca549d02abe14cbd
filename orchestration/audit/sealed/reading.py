"""One pipeline unmasks a sealed call with a seed and reads it. The provider's seed must fail, and the user's work."""

from collections.abc import Sequence
from dataclasses import replace

from orchestration.audit.attacking import AttackResults, attack_cases, cases_of
from orchestration.audit.controls import STRONGEST_ON_PLAIN
from provider_node.evidence.case import Attack
from provider_node.evidence.public import Public
from provider_node.evidence.sealed_streams import sealed_streams
from provider_node.evidence.streams import Stream
from provider_node.log.sealed import SealedRecord


def unmasking(attacks: Sequence[Attack]) -> list[Attack]:
    """Once unmasked, the states are those of `plain`, so the attacks that read `plain` are enough."""
    about = "under sealed, after unmasking with the provider's own seed"
    chosen = (each for each in attacks if each.name in STRONGEST_ON_PLAIN)
    return [replace(each, name=f"{each.name}-unmasked", about=f"`{each.name}` {about}") for each in chosen]


def read_unmasked(
    record: SealedRecord, seed: bytes, streams: Sequence[Stream], public: Public, attacks: Sequence[Attack]
) -> AttackResults:
    """The guesses are under `streams`, which are the call's with the masks on."""
    unmasked, attacked = list(sealed_streams(record, public.stack.dtype, seed)), AttackResults()
    read = attack_cases(cases_of(unmasked, record.log, public, {}), unmasking(attacks))
    attacked.add(read, dict(zip(unmasked, streams, strict=True)))
    return attacked
