"""The channel to the provider, and what the provider says of its model. Nothing here sends a request twice."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from splitveil.errors import BadInput, Fault, SplitveilError
from splitveil.sealed.wire import FindDealer
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1.provider_pb2_grpc import ProviderStub
from splitveil.wire.certificates import Identity
from splitveil.wire.codec import DTYPES, PROTOCOL, check_size
from splitveil.wire.transport import calling, connect, is_serving

DESCRIBE_SECONDS = 20
RESUME_SECONDS = 60
RECONNECT_SECONDS = 3  # a channel that has failed tries again about once a second

Reply = TypeVar("Reply")
MakeRoom = Callable[[], bool]
"""Closes some idle conversations, and says whether there were any."""


class Connection:
    make_room: MakeRoom | None = None  # for when this node's own idle conversations fill a limit

    def __init__(self, address: str, identity: Identity, find_dealer: FindDealer | None = None) -> None:
        self.identity, self.find_dealer = identity, find_dealer
        self.name = f"the provider at {address}"
        self.patience: float = RESUME_SECONDS  # for a provider that was lost to come back
        self.channel = connect(address, identity)
        self.stub = ProviderStub(self.channel)
        self._closed = False
        self.model_info = self._describe()
        if self.model_info.protocol != PROTOCOL:
            raise Fault(f"{self.name} speaks protocol {self.model_info.protocol}, and this splitveil speaks {PROTOCOL}")
        if flaw := _flaw_in(self.model_info):
            raise Fault(f"{self.name} sent a malformed {flaw}")

    def close(self) -> None:
        self._closed = True
        self.channel.close()

    def is_serving(self) -> bool:
        return is_serving(self.channel, RECONNECT_SECONDS)

    def refusal(self) -> str:
        """Says why this client is not served, or nothing. The health check cannot tell, as it is the same for all."""
        try:
            model_info = self._describe()
        except SplitveilError as error:
            return str(error)
        if (model_info.model, model_info.split) != (self.model_info.model, self.model_info.split):
            return "it now has another model or split; start the user node again"
        return ""

    def share(self) -> Iterator[wire.ShareReply]:
        call = self.stub.Share(wire.ShareRequest())
        try:
            with calling(self.name):
                yield from call
        finally:
            call.cancel()

    def route(self, first_layer: int, end_layer: int | None = None) -> wire.Route:
        return wire.Route(model=self.model_info.model, enter=first_layer, leave=end_layer)

    def token_in(self, reply: wire.StepReply | wire.ConverseReply) -> int:
        if not reply.HasField("token") or reply.token >= self.model_info.vocabulary:
            raise BadInput("it holds no token of this model")
        return reply.token

    def check_picks(self, picks: Sequence[int], states: int) -> None:
        if len(picks) != states or max(picks) >= self.model_info.vocabulary:
            raise BadInput("it does not hold a token of this model for each state")

    def check_fits(self, size: int) -> None:
        """The provider enforces this too, but only after the states have left."""
        check_size(size, self.model_info.limits.message_bytes or size)

    @contextmanager
    def distrusted(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            raise Fault(f"{self.name} sent a malformed reply: {error}") from None

    def is_back_by(self, deadline: float) -> bool:
        while not self._closed and (left := deadline - time.monotonic()) > 0:
            if is_serving(self.channel, left):
                return True
            time.sleep(0.05)  # The check itself can be cut by a provider that is still going down.
        return False

    def _describe(self) -> wire.DescribeReply:
        with calling(self.name):
            return self.stub.Describe(wire.DescribeRequest(), timeout=DESCRIBE_SECONDS)


def next_reply(replies: Iterator[Reply]) -> Reply:
    if (reply := next(replies, None)) is None:
        raise BadInput("the call ended without one")
    return reply


def _flaw_in(model_info: wire.DescribeReply) -> str | None:
    sound = {
        "fingerprint": re.fullmatch("[0-9a-f]{64}", model_info.model),
        "name": len(model_info.name) <= 256 and model_info.name.isprintable(),
        "dtype": model_info.dtype in DTYPES and DTYPES[model_info.dtype].is_floating_point,
        "split": model_info.split + model_info.tail <= model_info.depth,
        "size": min(
            model_info.depth, model_info.width, model_info.vocabulary, model_info.context, model_info.max_positions
        )
        > 0,
        "list of stop tokens": len(model_info.stop_tokens) <= 1024,
        "training note": re.fullmatch(r"(\S{1,64} [0-9]{1,4})?", model_info.trained_for),
    }
    return next((name for name, holds in sound.items() if not holds), None)
