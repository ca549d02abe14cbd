"""The provider's gRPC service logs each request and each reply before that reply leaves."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice

import grpc

from provider_node.log.calls import CallLog
from provider_node.log.database import Log
from provider_node.service.allowance import GradientAllowance
from provider_node.service.config import ProviderConfig
from provider_node.service.conversations import Conversation, Conversations
from provider_node.service.decoder import Decoder
from provider_node.service.hooks import Hooks
from provider_node.service.model import Model
from provider_node.service.quotas import Quotas, position_bytes
from provider_node.service.sealed_call import SealedCall, Send
from provider_node.service.sealed_weights import SealedWeights
from splitveil.errors import BadInput, Fault
from splitveil.model.engine import Engine
from splitveil.sealed.plan import Plan
from splitveil.sealed.wire import MOST_BYTES, sends_by_callback
from splitveil.storage.limits import LOG
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1 import provider_pb2_grpc
from splitveil.wire.authenticator import Authenticator, Caller
from splitveil.wire.codec import CHUNK_BYTES, pieces, reassembled
from splitveil.wire.transport import status_of


class ProviderService(provider_pb2_grpc.ProviderServicer):
    def __init__(
        self, model: Model, config: ProviderConfig, log: Log, engine: Engine, authenticator: Authenticator, hooks: Hooks
    ) -> None:
        # The description counts the stock weights, which the engine may replace once the check has run them.
        self.model_info = engine.call(lambda: model.describe(config))
        engine.call(lambda: model.check_cut(config.split, engine))
        self.model_info.cacheable = model.stack.cacheable
        self._model, self._config, self._log, self._engine = model, config, log, engine
        self._authenticator, self._hooks = authenticator, hooks
        if hooks.on("token"):  # A hook is to see each token in a reply of its own.
            self.model_info.max_guesses = 0
        self._quotas = Quotas(config, engine.call(lambda: position_bytes(model.stack)))
        self._gradients = GradientAllowance(config.limits.gradients, log.path.with_name("gradients.json"))
        self.model_info.limits.CopyFrom(self._quotas.announced())
        self._most_bytes = self.model_info.limits.message_bytes
        self._decoder = Decoder(model.stack, self.model_info, engine)
        self._conversations = Conversations(self._decoder, hooks)
        self._sealed = SealedWeights(model.stack, self.model_info, config, engine)
        log.add_model(self.model_info.model, model.location, self.model_info.dtype)

    def Describe(self, request: wire.DescribeRequest, context: grpc.ServicerContext) -> wire.DescribeReply:
        with self._logged("Describe", context) as (note, _):
            note("request", request)
            note("reply", self.model_info)
        return self.model_info

    def Share(self, request: wire.ShareRequest, context: grpc.ServicerContext) -> Iterator[wire.ShareReply]:
        with self._logged("Share", context) as (note, _):
            note("request", request)
            for part, data in self._engine.call(lambda: self._model.client_parts(self._config)).items():
                for start in range(0, len(data), 2 * CHUNK_BYTES):
                    chunk = data[start : start + 2 * CHUNK_BYTES]
                    reply = wire.ShareReply(part=part, sha256=hashlib.sha256(chunk).hexdigest(), size=len(chunk))
                    note("reply", reply)
                    reply.data = chunk
                    yield reply

    def Converse(
        self, requests: Iterator[wire.ConverseRequest], context: grpc.ServicerContext
    ) -> Iterator[wire.ConverseReply]:
        conversation = None
        with self._logged("Converse", context) as (note, caller), ExitStack() as held:
            for request in reassembled(requests, self._most_bytes):
                # This comes before any limit: the provider has seen these states, and an audit must count them.
                note("request", request)
                if conversation is None:
                    held.enter_context(self._quotas.conversation(caller.account))
                    lease = held.enter_context(self._quotas.cache(caller.account))
                    conversation = Conversation(caller, note, request.route, lease)
                    held.enter_context(self._conversations.opened(conversation))
                yield from pieces(self._conversations.step(conversation, request))
            if conversation:
                conversation.raise_failure()

    def Decode(self, request: wire.DecodeRequest, context: grpc.ServicerContext) -> wire.DecodeReply:
        """It has no call of its own in the log, unless a step names no open conversation."""
        with self._logged("Converse", context, replies_only=True) as (note, caller):
            if len(request.steps) + len(request.batch.conversations) > self.model_info.limits.conversations:
                raise BadInput("a Decode call holds more steps than this client may have conversations")
            return self._conversations.decode(caller, request, note)

    def Step(self, requests: Iterable[wire.StepRequest], context: grpc.ServicerContext) -> Iterator[wire.StepReply]:
        with self._logged("Step", context) as (note, caller):
            for request in islice(reassembled(requests, self._most_bytes), 1):
                note("request", request)
                with self._quotas.cache(caller.account) as lease:
                    reply = self._decoder.step(request, lease)
                reply = self._hooks.apply("token", caller.name, request.route.enter, request, reply)
                note("reply", reply)
                yield from pieces(reply)

    def Gradient(
        self, requests: Iterable[wire.GradientRequest], context: grpc.ServicerContext
    ) -> Iterator[wire.GradientReply]:
        with self._logged("Gradient", context) as (note, caller):
            for request in islice(reassembled(requests, self._most_bytes), 1):
                note("request", request)
                self._gradients.spend(caller.account)
                reply = self._decoder.gradient(request)
                reply = self._hooks.apply("gradient", caller.name, request.route.enter, request, reply)
                note("reply", reply)
                yield from pieces(reply)

    def Prepare(self, request: wire.PrepareRequest, context: grpc.ServicerContext) -> Iterator[wire.PrepareReply]:
        with self._logged("Prepare", context) as (note, caller):
            note("request", request)
            self._authenticator.check_granted(caller)
            if self._decoder.layers(request.route) != (self.model_info.split, None):
                raise BadInput(f"sealed now enters at layer {self.model_info.split}; restart the user node")
            for reply in self._sealed.prepare():
                note("reply", reply)
                yield reply
            weights = self._sealed.named(upload := self._sealed.upload)
            positions = min(weights.plan.context, self._quotas.most_of(weights.plan.cache_bytes(1)))
            terms = wire.SealedTerms(plan=weights.plan.model_dump_json(), upload=upload, positions=positions)
            note("reply", reply := wire.PrepareReply(terms=terms))
            reply.terms.seed = weights.seed
            yield reply

    @sends_by_callback
    def Sealed(self, requests: Iterator[wire.SealedRequest], context: grpc.ServicerContext, send: Send) -> None:  # type: ignore[override]
        quotas = self._quotas
        with self._logged("Sealed", context) as (note, caller), quotas.cache(caller.account) as lease:

            def admit(plan: Plan, end: int) -> None:
                self._authenticator.check_granted(caller)
                note.check_room()  # A pass adds megabytes, so even a reply that has begun is stopped.
                lease.cover(quotas.positions_in(plan.cache_bytes(end)))

            self._authenticator.check_granted(caller)
            call = SealedCall(requests, send, note, min(self._most_bytes, MOST_BYTES))
            with quotas.conversation(caller.account), quotas.sealed(caller.account), closing(call):
                call.serve(self._sealed, admit)
        send(None)

    @contextmanager
    def _logged(
        self, method: str, context: grpc.ServicerContext, replies_only: bool = False
    ) -> Iterator[tuple[CallLog, Caller]]:
        try:
            caller = self._authenticator.caller(context)
            # Nothing of this call is read or logged, or refusals would fill the disk in their turn.
            if not replies_only:
                LOG.check(self._log.path.parent)
        except Exception as error:
            context.abort(*status_of(error))

        def open_call() -> int:
            if replies_only:  # Replies may go on at the log's limit, but may add no call of their own.
                LOG.check(self._log.path.parent)
            model_info = self.model_info
            return self._log.open_call(method, caller.name, caller.certificate, model_info.model, model_info.split)

        with closing(CallLog(self._log, open_call)) as note:
            try:
                with self._authenticator.admitted(caller, context), self._quotas.call(caller.account):
                    yield note, caller
            except Exception as error:
                code, details = status_of(error)
                with suppress(Fault):
                    note("failure", f"{code.name}: {details}")
                context.abort(code, details)
