"""The decoder answers requests with the provider's layers. Nothing in a request is trusted to be well formed."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from provider_node.service.quotas import Lease
from splitveil.errors import BadInput
from splitveil.model.engine import Engine, Route
from splitveil.model.fast.runner import Step
from splitveil.model.sampling import OVERFLOW, check_sampling, sample
from splitveil.model.slice import ModelSlice
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import check_given, is_finite, pack, unpack_as
from splitveil.wire.steps import end_of

OVERFLOWS = "these states make the model overflow"


class Decoder:
    def __init__(self, stack: ModelSlice, model_info: wire.DescribeReply, engine: Engine) -> None:
        self._stack, self._model_info, self._engine = stack, model_info, engine

    def answer(
        self, route: wire.Route, requests: Sequence[wire.ConverseRequest], leases: Sequence[Lease], rows: wire.Tensor
    ) -> list[wire.ConverseReply]:
        """Runs one step of any kind, or several that ask only for tokens. It raises if any of them is bad.

        `rows` has the states of them all.
        """
        (first_layer, end_layer), first = self.layers(route), requests[0]
        samples = end_layer is None and not first.top
        if not samples:
            check_given(self._model_info, "logprobs" if end_layer is None else "states")
        states = unpack_as(rows, "states", (None, self._stack.width))
        steps = [self._admit(*each, first_layer, end_layer) for each in zip(requests, leases, strict=True)]
        output = self._engine.run(Route(self._stack, first_layer, end_layer, samples), steps, states)
        if end_layer is not None:
            return [wire.ConverseReply(states=pack(_finite(output)))]
        if first.top:
            logprobs, likeliest = _top(logits := _finite(output)[0], first.top)
            token = sample(logits, first.sampling, end_of(first))
            return [wire.ConverseReply(token=token, top_tokens=likeliest, top_logprobs=logprobs)]
        if OVERFLOW in (picked := output.tolist()):
            raise BadInput(OVERFLOWS)
        tokens = iter(picked)
        return [wire.ConverseReply(token=next(tokens), after_guesses=islice(tokens, each.guesses)) for each in requests]

    def _admit(self, request: wire.ConverseRequest, lease: Lease, first_layer: int, end_layer: int | None) -> Step:
        kv_cache, start, size = lease.kv_cache, request.start, request.states.shape[0]
        if start > (cached := len(kv_cache)):
            raise BadInput(f"a step starts at position {start}, but only {cached} are cached")
        self._check_sizes(1, end := start + size, request.top, self._model_info.context)
        check_sampling(sampling := request.sampling)
        if guesses := request.guesses:
            self._check_guesses(request, size, end_layer)
        if start and (switch := self._stack.switch_between(cached, end)) and first_layer < self._stack.depth:
            raise BadInput(f"this model rotates all positions anew past {switch}, so a step across that starts at 0")
        lease.cover(end)
        kv_cache.rewind(start)
        return Step(kv_cache, size, 1 + guesses, sampling)

    def _check_guesses(self, request: wire.ConverseRequest, positions: int, end_layer: int | None) -> None:
        if request.guesses > (most := self._model_info.max_guesses):
            raise BadInput(f"a step may hold at most {most} guesses")
        if positions != 1 + request.guesses or request.top or end_layer is not None:
            raise BadInput("a step with guesses has one state before them, and asks only for tokens")

    def step(self, request: wire.StepRequest, lease: Lease) -> wire.StepReply:
        states = self._rows(request.states, request.top)
        if request.HasField("sampling"):
            return self._next_token(states, request, lease)
        check_given(self._model_info, "states" if request.route.HasField("leave") else "logprobs")

        @torch.no_grad()
        def work() -> wire.StepReply:
            output = _finite(self._forward(states, request.route))
            if request.route.HasField("leave"):
                return wire.StepReply(states=pack(output))
            logprobs, tokens = _top(output, max(request.top, 1))
            return wire.StepReply(top_tokens=tokens, top_logprobs=logprobs)

        return self._engine.call(work)

    def _next_token(self, states: Tensor, request: wire.StepRequest, lease: Lease) -> wire.StepReply:
        if len(states) > 1 or request.top or request.route.HasField("leave"):
            raise BadInput("a step that asks for a token has one row, and asks for nothing else")
        whole = wire.ConverseRequest(states=pack(states[0]), sampling=request.sampling)
        return wire.StepReply(token=self.answer(request.route, [whole], [lease], whole.states)[0].token)

    def gradient(self, request: wire.GradientRequest) -> wire.GradientReply:
        check_given(self._model_info, "gradients")
        states = self._rows(request.states).requires_grad_()
        rows, positions, width = states.shape
        leaves = request.route.HasField("leave")
        if request.HasField("upstream") == request.HasField("labels") or (leaves and request.HasField("labels")):
            raise BadInput("a gradient needs either labels, with a route through the head, or an upstream gradient")
        if request.HasField("upstream"):
            shape = (rows, positions, width if leaves else self._stack.vocabulary)
            upstream = unpack_as(request.upstream, "the upstream gradient", shape)
        else:
            labels, weights = self._targets(request, rows, positions)

        def work() -> wire.GradientReply:
            output = self._forward(states, request.route)
            if request.HasField("upstream"):
                loss, (gradient,) = 0.0, torch.autograd.grad(output, states, upstream.to(output))
            else:
                picked = output.log_softmax(-1).gather(-1, labels.to(output.device))
                mean = -(picked * weights.to(picked)).sum() / weights.sum()
                loss, (gradient,) = mean.item(), torch.autograd.grad(mean, states)
            return wire.GradientReply(gradient=pack(_finite(gradient)), loss=loss)

        return self._engine.call(work)

    def _targets(self, request: wire.GradientRequest, rows: int, positions: int) -> tuple[Tensor, Tensor]:
        if request.HasField("weights"):
            labels = unpack_as(request.labels, "labels", (rows, positions, None), whole_numbers=True)
            weights = unpack_as(request.weights, "weights", tuple(labels.shape)).float()
        else:
            labels = unpack_as(request.labels, "labels", (rows, positions), whole_numbers=True)[..., None]
            weights = torch.ones(labels.shape)
        if labels.min() < -1 or labels.max() >= self._stack.vocabulary:
            raise BadInput(f"labels must be -1, or tokens below {self._stack.vocabulary}")
        weights = weights * (labels >= 0)
        if weights.min() < 0 or weights.sum() == 0:
            raise BadInput("weights cannot be negative, and some position must have a target")
        return labels.clamp_min(0), weights

    def _rows(self, packed: wire.Tensor, top: int = 0) -> Tensor:
        states = unpack_as(packed, "states", (None, None, self._stack.width))
        self._check_sizes(len(states), states.shape[1], top, self._model_info.max_positions)
        return states

    def _forward(self, states: Tensor, route: wire.Route) -> Tensor:
        first_layer, end_layer = self.layers(route)
        return (
            self._stack.logits(states, first_layer)
            if end_layer is None
            else self._stack.advance(states, first_layer, end_layer)
        )

    def layers(self, route: wire.Route) -> tuple[int, int | None]:
        model_info = self._model_info
        if route.model != model_info.model:
            raise BadInput(f"the provider now serves another model, {model_info.name}; restart the user node")
        if route.enter > model_info.split:
            raise BadInput(f"the provider lets a request enter at layers 0 to {model_info.split}, not {route.enter}")
        if route.HasField("leave") and not route.enter < route.leave <= model_info.depth:
            raise BadInput(f"a request must leave after the layer that it enters, and by layer {model_info.depth}")
        return route.enter, route.leave if route.HasField("leave") else None

    def _check_sizes(self, rows: int, positions: int, top: int, most: int) -> None:
        if positions > self._model_info.context:
            raise BadInput(f"{positions} positions are past the model's context of {self._model_info.context}")
        if rows * positions > most:
            raise BadInput(f"a call may hold at most {most} positions, not {rows * positions}")
        if top > self._model_info.max_top:
            raise BadInput(f"the provider returns at most {self._model_info.max_top} log-probabilities")


def _top(logits: Tensor, count: int) -> tuple[wire.Tensor, wire.Tensor]:
    logprobs, tokens = logits.log_softmax(-1).topk(min(count, logits.shape[-1]))
    return pack(logprobs), pack(tokens)


def _finite(output: Tensor) -> Tensor:
    if not is_finite(output):
        raise BadInput(OVERFLOWS)
    return output
