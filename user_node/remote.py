"""The provider as the user node sees it. Nothing in a reply is trusted to be well formed."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import torch
from torch import Tensor

from splitveil.certificates import Identity
from splitveil.codec import PROTOCOL, chain, check_given, pack, pieces, unpack_as, wholes
from splitveil.errors import BadInput, Fault
from splitveil.transport import calling, connect, is_serving
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1.provider_pb2_grpc import ProviderStub

DESCRIBE_SECONDS = 20

Record = Callable[[bytes], None]
"""Gets a request's digest before the request leaves."""


class Remote:
    def __init__(self, address: str, identity: Identity) -> None:
        self.name = f"the provider at {address}"
        self._channel = connect(address, identity)
        self._stub = ProviderStub(self._channel)
        with calling(self.name):
            self.offer = self._stub.Describe(wire.DescribeRequest(), timeout=DESCRIBE_SECONDS)
        if self.offer.protocol != PROTOCOL:
            raise Fault(f"{self.name} speaks protocol {self.offer.protocol}, and this splitveil speaks {PROTOCOL}")
        if not re.fullmatch("[0-9a-f]{64}", self.offer.model):
            raise Fault(f"{self.name} sent a malformed fingerprint")

    def close(self) -> None:
        self._channel.close()

    def is_serving(self) -> bool:
        return is_serving(self._channel)

    def share(self) -> Iterator[wire.ShareReply]:
        with calling(self.name):
            yield from self._stub.Share(wire.ShareRequest())

    def route(self, enter: int, leave: int | None = None) -> wire.Route:
        return wire.Route(model=self.offer.model, enter=enter, leave=leave)

    def converse(self, enter: int, leave: int | None = None) -> "Line":
        return Line(self, self._stub, self.route(enter, leave))

    def next_token(self, states: Tensor, enter: int, sampling: wire.Sampling, record: Record) -> int:
        """The token to follow states [positions, width], by a call that names no conversation."""
        request = wire.StepRequest(route=self.route(enter), states=pack(states[None]), sampling=sampling)
        record(chain(b"", request.SerializeToString()))
        with calling(self.name), self.distrusted():
            return self.token_in(self._step(request))

    def advance(self, states: Tensor, enter: int, leave: int) -> Tensor:
        """Rows of states, run on to a later layer."""
        check_given(self.offer, "states")
        request = wire.StepRequest(route=self.route(enter, leave), states=pack(states))
        with calling(self.name), self.distrusted():
            return unpack_as(self._step(request).states, "states", tuple(states.shape)).to(states.device)

    def predict(self, states: Tensor, enter: int, top: int) -> tuple[Tensor, Tensor]:
        """The likeliest next tokens and their log-probabilities, each [rows, positions, top]."""
        check_given(self.offer, "logprobs")
        request = wire.StepRequest(route=self.route(enter), states=pack(states), top=top)
        with calling(self.name), self.distrusted():
            reply = self._step(request)
            shape = (*states.shape[:2], None)
            return unpack_as(reply.top_tokens, "tokens", shape, True), unpack_as(reply.top_logprobs, "scores", shape)

    def loss(self, states: Tensor, enter: int, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """The next-token loss, differentiable with respect to `states` through the provider's gradient."""
        request = wire.GradientRequest(route=self.route(enter), states=pack(states), labels=pack(labels))
        if weights is not None:
            request.weights.CopyFrom(pack(weights))
        gradient, loss = self._gradient(request)
        slope = (states.float() * gradient.to(states.device, torch.float32)).sum()
        return slope - slope.detach() + loss

    def pull_back(self, states: Tensor, enter: int, leave: int | None, upstream: Tensor) -> Tensor:
        """The gradient at `states`, given the one at layer `leave` or, if that is None, at the logits."""
        request = wire.GradientRequest(route=self.route(enter, leave), states=pack(states), upstream=pack(upstream))
        return self._gradient(request)[0]

    def token_in(self, reply: wire.StepReply | wire.ConverseReply) -> int:
        if not reply.HasField("token") or reply.token >= self.offer.vocabulary:
            raise BadInput("it holds no token of this model")
        return reply.token

    def _step(self, request: wire.StepRequest) -> wire.StepReply:
        return next(wholes(self._stub.Step(pieces(request))), wire.StepReply())

    def _gradient(self, request: wire.GradientRequest) -> tuple[Tensor, float]:
        check_given(self.offer, "gradients")
        with calling(self.name), self.distrusted():
            reply = next(wholes(self._stub.Gradient(pieces(request))), wire.GradientReply())
            return unpack_as(reply.gradient, "the gradient", tuple(request.states.shape)), reply.loss

    @contextmanager
    def distrusted(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            raise Fault(f"{self.name} sent a malformed reply: {error}") from None


class Line:
    """One conversation's stream."""

    def __init__(self, remote: Remote, stub: ProviderStub, route: wire.Route) -> None:
        self._remote, self._route = remote, route
        self._digest = b""
        self._outbox: SimpleQueue[wire.ConverseRequest | None] = SimpleQueue()
        self._call = stub.Converse(iter(self._outbox.get, None))
        self._replies = wholes(self._call)

    def exchange(self, start: int, states: Tensor, sampling: wire.Sampling, record: Record) -> int | Tensor:
        """The next token or, if the route leaves before the head, the provider's states for these positions."""
        request = wire.ConverseRequest(start=start, states=pack(states), sampling=sampling)
        if not self._digest:
            request.route.CopyFrom(self._route)
        self._digest = chain(self._digest, request.SerializeToString())
        record(self._digest)
        for piece in pieces(request):
            self._outbox.put(piece)
        with calling(self._remote.name), self._remote.distrusted():
            reply = next(self._replies, wire.ConverseReply())
            if self._route.HasField("leave"):
                return unpack_as(reply.states, "states", tuple(states.shape))
            return self._remote.token_in(reply)

    def close(self) -> None:
        """End the requests, and let the provider finish the call, so that its log shows no failure."""
        self._outbox.put(None)
