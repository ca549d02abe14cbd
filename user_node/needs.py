"""What a scheme can need of the provider. Each need says what to change if it is not met."""

from collections.abc import Callable

from splitveil.v1.provider_pb2 import DescribeReply

Need = Callable[[DescribeReply], str | None]


def first_layers(offer: DescribeReply) -> str | None:
    return None if offer.split else "some first layers: start the provider with --split 1 or more"


def all_layers(offer: DescribeReply) -> str | None:
    return None if offer.split == offer.depth else f"every layer: start the provider with --split {offer.depth}"


def last_layers(offer: DescribeReply) -> str | None:
    return None if offer.tail else "the last layers: start the provider with --tail 1 or more"


def given(what: str) -> Need:
    return lambda offer: f"{what}: start the provider without --withhold {what}" if what in offer.withheld else None


def trained_for(scheme: str) -> Need:
    def need(offer: DescribeReply) -> str | None:
        if offer.trained_for == f"{scheme} {offer.split}":
            return None
        if offer.trained_for.startswith(f"{scheme} "):
            return f"the cut that it was trained for: start the provider with --split {offer.trained_for.split()[1]}"
        return f"a model trained for it: run `splitveil train {scheme} --to FOLDER`, and serve that with --model FOLDER"

    return need
