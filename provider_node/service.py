"""The provider's gRPC service. A message is in the log before anything is done with it, or before it leaves."""

import hashlib
import sqlite3
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from provider_node.decoder import Decoder
from provider_node.log import Log
from provider_node.model import Model
from provider_node.terms import Terms
from splitveil.codec import CHUNK_BYTES, pieces, wholes
from splitveil.engine import Engine
from splitveil.errors import Fault
from splitveil.memory import Memory
from splitveil.transport import status_of
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1 import provider_pb2_grpc

Note = Callable[[str, Message | str], None]


class ProviderService(provider_pb2_grpc.ProviderServicer):
    def __init__(self, model: Model, terms: Terms, log: Log, engine: Engine) -> None:
        engine.call(lambda: model.check_cut(terms.split))
        engine.call(lambda: engine.runner(model.stack))
        self._model, self._terms, self._log, self._engine = model, terms, log, engine
        self.offer = engine.call(lambda: model.describe(terms))
        self._decoder = Decoder(model.stack, self.offer, engine)
        source = str(Path(model.source).resolve()) if Path(model.source).is_dir() else model.source
        log.add_model(self.offer.model, source, self.offer.dtype)

    def Describe(self, request: wire.DescribeRequest, context: grpc.ServicerContext) -> wire.DescribeReply:
        with self._logged("Describe", context) as note:
            note("request", request)
            note("reply", self.offer)
        return self.offer

    def Share(self, request: wire.ShareRequest, context: grpc.ServicerContext) -> Iterator[wire.ShareReply]:
        with self._logged("Share", context) as note:
            note("request", request)
            for part, data in self._engine.call(lambda: self._model.share(self._terms)).items():
                for start in range(0, len(data), 2 * CHUNK_BYTES):
                    chunk = data[start : start + 2 * CHUNK_BYTES]
                    reply = wire.ShareReply(part=part, sha256=hashlib.sha256(chunk).hexdigest())
                    note("reply", reply)
                    reply.data = chunk
                    yield reply

    def Converse(
        self, requests: Iterator[wire.ConverseRequest], context: grpc.ServicerContext
    ) -> Iterator[wire.ConverseReply]:
        route = None
        with self._logged("Converse", context) as note, closing(Memory()) as memory:
            for request in wholes(requests):
                note("request", request)
                route = request.route if route is None else route
                reply = self._decoder.converse(request, route, memory)
                note("reply", reply)
                yield from pieces(reply)

    def Step(self, requests: Iterable[wire.StepRequest], context: grpc.ServicerContext) -> Iterator[wire.StepReply]:
        with self._logged("Step", context) as note:
            for request in islice(wholes(requests), 1):
                note("request", request)
                reply = self._decoder.step(request)
                note("reply", reply)
                yield from pieces(reply)

    def Gradient(
        self, requests: Iterable[wire.GradientRequest], context: grpc.ServicerContext
    ) -> Iterator[wire.GradientReply]:
        with self._logged("Gradient", context) as note:
            for request in islice(wholes(requests), 1):
                note("request", request)
                reply = self._decoder.gradient(request)
                note("reply", reply)
                yield from pieces(reply)

    @contextmanager
    def _logged(self, method: str, context: grpc.ServicerContext) -> Iterator[Note]:
        proved: Mapping[str, Any] = context.auth_context()
        peer = {key: values[0].decode() for key, values in proved.items() if "x509" in key}
        certificate = hashlib.sha256(ssl.PEM_cert_to_DER_cert(peer["x509_pem_cert"])).hexdigest()
        sequence, call = count(), None

        def note(direction: str, message: Message | str) -> None:
            nonlocal call
            try:
                client = peer.get("x509_common_name", "")
                call = call or self._log.open_call(method, client, certificate, self.offer.model, self.offer.split)
                self._log.add(call, next(sequence), direction, message)
            except sqlite3.Error as error:
                raise Fault(f"the provider cannot write its log, so it does not serve: {error}") from None

        try:
            yield note
        except Exception as error:
            code, details = status_of(error)
            with suppress(Fault):
                note("failure", f"{code.name}: {details}")
            context.abort(code, details)
