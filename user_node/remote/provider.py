"""The provider's stateless calls, which are safe to send again. Nothing in a reply is trusted to be well formed."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import torch
from torch import Tensor

from splitveil.errors import BadInput
from splitveil.sealed.wire import FindDealer
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.certificates import Identity
from splitveil.wire.codec import check_given, pack, pieces, reassembled, unpack_as
from splitveil.wire.transport import calling
from user_node.remote.batcher import Batcher
from user_node.remote.connection import Connection, next_reply
from user_node.remote.resend import resend_after


class Provider(Connection):
    _last_reply = -math.inf
    on_gradient: Callable[[wire.GradientRequest, Tensor, float], None] | None = None  # A training sets it.

    def __init__(self, address: str, identity: Identity, find_dealer: FindDealer | None = None) -> None:
        super().__init__(address, identity, find_dealer)
        self.replying: set[object] = set()  # the links whose reply is under way
        self.batcher = Batcher(self)

    def close(self) -> None:
        self.batcher.close()
        super().close()

    def advance(self, states: Tensor, first_layer: int, end_layer: int) -> Tensor:
        """Runs rows of states on to a later layer."""
        check_given(self.model_info, "states")
        request = wire.StepRequest(route=self.route(first_layer, end_layer), states=pack(states))
        with self.stateless(self.stub.Step, request) as reply:
            return unpack_as(reply.states, "states", tuple(states.shape)).to(states.device)

    def predict(self, states: Tensor, first_layer: int, top: int) -> tuple[Tensor, Tensor]:
        """Gives the likeliest next tokens and their log-probabilities, each [rows, positions, top]."""
        check_given(self.model_info, "logprobs")
        request = wire.StepRequest(route=self.route(first_layer), states=pack(states), top=top)
        with self.stateless(self.stub.Step, request) as reply:
            shape = (*states.shape[:2], min(max(top, 1), self.model_info.vocabulary))
            tokens = unpack_as(reply.top_tokens, "tokens", shape, True)
            if tokens.numpy().min() < 0 or tokens.numpy().max() >= self.model_info.vocabulary:
                raise BadInput("it holds tokens that this model lacks")
            return tokens, unpack_as(reply.top_logprobs, "scores", shape)

    def loss(self, states: Tensor, first_layer: int, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """Gives the next-token loss, differentiable with respect to `states` through the provider's gradient."""
        request = wire.GradientRequest(route=self.route(first_layer), states=pack(states), labels=pack(labels))
        if weights is not None:
            request.weights.CopyFrom(pack(weights))
        gradient, loss = self._watched(request)
        slope = (states.float() * gradient.to(states.device, torch.float32)).sum()
        return slope - slope.detach() + loss

    def pull_back(self, states: Tensor, first_layer: int, end_layer: int | None, upstream: Tensor) -> Tensor:
        """Gives the gradient at `states`, given the one at layer `end_layer` or, if that is None, at the logits."""
        request = wire.GradientRequest(
            route=self.route(first_layer, end_layer), states=pack(states), upstream=pack(upstream)
        )
        return self._watched(request)[0]

    def _watched(self, request: wire.GradientRequest) -> tuple[Tensor, float]:
        gradient, loss = self.gradient(request)
        if self.on_gradient:
            self.on_gradient(request, gradient, loss)
        return gradient, loss

    def gradient(self, request: wire.GradientRequest) -> tuple[Tensor, float]:
        check_given(self.model_info, "gradients")
        with self.stateless(self.stub.Gradient, request) as reply:
            if not math.isfinite(reply.loss):
                raise BadInput("the loss must be finite")
            return unpack_as(reply.gradient, "the gradient", tuple(request.states.shape)), reply.loss

    @contextmanager
    def stateless(
        self, method: Any, request: wire.StepRequest | wire.GradientRequest, before: Callable[[], None] = lambda: None
    ) -> Iterator[Any]:
        """Gives the reply to one request, for the block to check. `before` runs ahead of each attempt."""
        self.check_fits(request.ByteSize())

        def send() -> Any:
            before()
            return next_reply(reassembled(method(pieces(request))))

        with calling(self.name), self.distrusted():
            try:
                reply = send()
            except grpc.RpcError as failure:
                reply = resend_after(failure, self, send, time.monotonic() - self._last_reply < self.patience)
            self._last_reply = time.monotonic()
            yield reply
