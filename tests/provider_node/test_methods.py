"""The log's table of RPCs must cover the service, or an audit would miss traffic."""

from contextlib import closing

import pytest

from provider_node.log.database import Log
from provider_node.log.methods import METHODS, CallKind
from splitveil.errors import BadInput
from splitveil.v1 import provider_pb2 as wire


def test_every_rpc_has_a_row_with_its_message_types():
    # Decode's steps are logged as rows of their Converse calls, which test_decode.py checks.
    served = [each for each in wire.DESCRIPTOR.services_by_name["Provider"].methods if each.name != "Decode"]
    listed = {name: (method.request.DESCRIPTOR, method.reply.DESCRIPTOR) for name, method in METHODS.items()}
    assert listed == {method.name: (method.input_type, method.output_type) for method in served}


def test_calls_are_found_by_kind_and_model_and_an_unknown_one_is_not_skipped(tmp_path):
    with closing(Log(tmp_path / "log.sqlite")) as log:
        for method, model in ("Converse", "a"), ("Gradient", "a"), ("Converse", "b"):
            log.open_call(method, "user", "", model, 1)
        assert [call.call for call in log.calls(CallKind.CONVERSATION)] == [1, 3]
        assert [call.call for call in log.calls(CallKind.CONVERSATION, "b")] == [3]
        log.open_call("FromALaterVersion", "user", "", "a", 1)
        with pytest.raises(BadInput, match="FromALaterVersion"):
            log.calls(CallKind.CONVERSATION, "a")
