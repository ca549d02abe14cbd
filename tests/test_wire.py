"""The codec, TLS, and a provider that is sent nonsense."""

import json
import subprocess
from pathlib import Path

import grpc
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import WIDTH

from provider_node.export import export
from splitveil.certificates import Authority, Identity, client_identity
from splitveil.codec import CHUNK_BYTES, DTYPES, pack, pieces, unpack, wholes
from splitveil.errors import Fault
from splitveil.share import config_from_json
from splitveil.transport import address_of, connect, is_serving, listen
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1.provider_pb2_grpc import ProviderStub
from user_node.remote import Remote

ROOT = Path(__file__).parents[1]


@given(st.sampled_from(list(DTYPES.values())), st.lists(st.integers(0, 4), max_size=3), st.booleans())
def test_a_tensor_comes_back_bit_for_bit(dtype, shape, transposed):
    tensor = (100 * torch.randn(shape)).to(dtype)
    tensor = tensor.transpose(0, -1) if transposed else tensor
    back = unpack(wire.Tensor.FromString(pack(tensor).SerializeToString()))
    assert back.dtype == dtype and torch.equal(back, tensor)


@pytest.mark.parametrize("elements", [1, CHUNK_BYTES // 4, CHUNK_BYTES - 1, 3 * CHUNK_BYTES])
def test_pieces_are_small_and_merge_to_the_message(elements):
    message = wire.GradientRequest(
        route=wire.Route(enter=2), states=pack(torch.randn(elements)), labels=pack(torch.ones(3))
    )
    sent = [piece.SerializeToString() for piece in pieces(message)]
    assert max(map(len, sent)) < 3 * CHUNK_BYTES
    assert list(wholes(map(wire.GradientRequest.FromString, sent))) == [message]


def test_the_committed_stubs_are_current(tmp_path):
    subprocess.run(["make", "stubs", f"STUBS={tmp_path}"], cwd=ROOT, check=True, capture_output=True)
    made = {path.name: path.read_text() for path in (tmp_path / "splitveil" / "v1").iterdir()}
    assert made == {path.name: path.read_text() for path in (ROOT / "splitveil" / "v1").glob("*_pb2*")}


@pytest.fixture
def stub(client):
    with connect(client.remote.name.split()[-1], client_identity(client.folder / "tls")) as channel:
        yield ProviderStub(channel)


GOOD = torch.ones(2, WIDTH)
MALFORMED = {
    "width": {"states": pack(torch.ones(2, WIDTH + 1))},
    "rank": {"states": pack(torch.ones(WIDTH))},
    "dtype": {"states": pack(GOOD.long())},
    "nan": {"states": pack(GOOD * torch.nan)},
    "empty": {"states": pack(GOOD[:0])},
    "huge": {"states": wire.Tensor(dtype="float32", shape=[10**6, 10**6], chunks=[bytes(8)])},
    "skipped position": {"states": pack(GOOD), "start": 1},
    "past the context": {"states": pack(torch.ones(257, WIDTH))},
    "temperature": {"states": pack(GOOD), "sampling": wire.Sampling(temperature=-1)},
}


def test_malformed_requests_are_refused_and_logged_while_others_go_on(client, stub, log, tmp_path):
    conversation = client.conversation(scheme="plain", max_new_tokens=3)
    conversation.say("Before")
    requests = [wire.ConverseRequest(route=client.remote.route(2), **fields) for fields in MALFORMED.values()]
    for route in (client.remote.route(3), client.remote.route(2, 9), wire.Route(model="other")):
        requests.append(wire.ConverseRequest(route=route, states=pack(GOOD)))
    for request in requests:
        with pytest.raises(grpc.RpcError) as refusal:
            list(stub.Converse(iter([request])))
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert conversation.say("After").reply
    assert sum(record.direction == "failure" for record in log) == len(requests)
    assert export(log, tmp_path) == len(list(log))


def test_a_repeated_step_gives_the_same_reply(client, stub):
    first = wire.ConverseRequest(route=client.remote.route(2), states=pack(torch.randn(5, WIDTH)))
    sampling = wire.Sampling(temperature=2, seed=5)
    step = wire.ConverseRequest(start=5, states=pack(torch.randn(1, WIDTH)), sampling=sampling, top=3)
    _, once, again = stub.Converse(iter([first, step, step]))
    assert once == again and unpack(once.top_tokens).shape == (3,)


def test_the_export_holds_every_call_with_its_tensors(client, log, tmp_path):
    with client.conversation(scheme="plain", max_new_tokens=2) as conversation:
        conversation.say("Hello")
    states = torch.randn(1, 3, WIDTH)
    client.remote.loss(states, 2, torch.tensor([[1, 2, 3]]))
    export(log, tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "records.jsonl").read_text().splitlines()]
    assert {line["method"] for line in lines} == {"Describe", "Share", "Converse", "Gradient"}
    assert {line["client"] for line in lines} == {"scratch"}
    assert all(line["message"]["data"] == "" for line in lines if "data" in line["message"])
    tensors = safetensors.torch.load_file(tmp_path / "tensors.safetensors")
    assert torch.equal(tensors[lines[-2]["message"]["states"]["tensor"]], states)


def serve(identity, host="127.0.0.1"):
    server, port = listen(host, 0, identity)
    server.start()
    return server, port


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_loopback_connects_whatever_the_proxy_setting(tmp_path, monkeypatch, host):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.delenv("no_proxy", raising=False)
    authority = Authority(tmp_path / "a")
    server, port = serve(authority.server())
    assert is_serving(connect(address_of(host, port), authority.enrol(tmp_path / "u", "user")))
    server.stop(0)


def test_no_one_gets_in_without_a_certificate_from_this_authority(tmp_path):
    authority = Authority(tmp_path / "a")
    server, port = serve(authority.server())
    stranger, address = Authority(tmp_path / "b").enrol(tmp_path / "u", "stranger"), f"127.0.0.1:{port}"
    direct = [("grpc.enable_http_proxy", 0)]
    assert not is_serving(connect(address, Identity(stranger.key, stranger.certificate, authority.pem)))
    assert not is_serving(grpc.secure_channel(address, grpc.ssl_channel_credentials(authority.pem), direct))
    assert not is_serving(grpc.insecure_channel(address, direct))
    server.stop(0)


@pytest.mark.parametrize(
    ("owner", "choices", "cause"),
    [("b", {}, "authority"), ("a", {"hosts": ["elsewhere.example"]}, "host name"), ("a", {"days": -1}, "expired")],
)
def test_a_bad_server_certificate_is_named(tmp_path, owner, choices, cause):
    server, port = serve(Authority(tmp_path / owner).server(**choices))
    with pytest.raises(Fault, match=cause):
        Remote(f"127.0.0.1:{port}", Authority(tmp_path / "a").enrol(tmp_path / "u", "user"))
    server.stop(0)


def test_a_shared_config_cannot_ask_for_code():
    hostile = {"model_type": "llama", "auto_map": {"AutoModel": "x.Y"}, "_attn_implementation": "someone/kernel"}
    config = config_from_json(json.dumps(hostile).encode())
    assert not hasattr(config, "auto_map") and config._attn_implementation is None
