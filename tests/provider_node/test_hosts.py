"""Certificates that are issued, brought and withdrawn, and nodes on two hosts."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue

import grpc
import pytest
import torch
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature
from nodes import COMMAND, await_line, node, provider
from tiny import WIDTH

from provider_node.log.database import Log
from provider_node.service.config import ProviderConfig
from splitveil.errors import BadInput, Fault
from splitveil.v1 import provider_pb2 as wire
from splitveil.v1.provider_pb2_grpc import ProviderStub
from splitveil.wire.certificates import PEM, Authority, Identity, client_identity, request_certificate
from splitveil.wire.clients import Clients
from splitveil.wire.codec import pack
from splitveil.wire.transport import Denied, connect, is_serving, listen
from user_node.remote.link import ConverseStream
from user_node.remote.provider import Provider

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


class Brought:
    """An RSA key and its certificate, as a company's own authority would make them."""

    def __init__(self, name, parent=None, ca=True, host=None):
        self.key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
        self.name, signer = x509.Name.from_rfc4514_string(f"CN={name}"), parent or self
        dates = now - timedelta(1), now + timedelta(9)
        draft = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), x509.random_serial_number(), *dates
        )
        draft = draft.add_extension(x509.BasicConstraints(ca, None), True)
        if host:
            draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
        self.chain = draft.sign(signer.key, hashes.SHA256()).public_bytes(PEM) + (parent.chain if parent else b"")

    def save(self, folder, stem):
        folder.mkdir(parents=True, exist_ok=True)
        form = serialization.PrivateFormat.TraditionalOpenSSL
        (folder / f"{stem}.key").write_bytes(self.key.private_bytes(PEM, form, serialization.NoEncryption()))
        (folder / f"{stem}.pem").write_bytes(self.chain.replace(b"\n", b"\r\n"))
        return folder


@pytest.fixture(scope="module")
def root():
    return Brought("root")


@pytest.fixture(scope="module")
def team(root):
    return Brought("team", root)


def say(line, start=0):
    return line.exchange(start, torch.ones(2, WIDTH), wire.Sampling())


def test_a_provider_issues_from_its_own_intermediate_and_serves_no_one_else_under_that_root(tiny, tmp_path, root, team):
    team.save(tmp_path / "provider" / "tls", "ca")
    with provider(tmp_path, tiny, ProviderConfig(2)) as up:
        assert say(ConverseStream(Provider(up.address, up.enrol("ann")), 2)) >= 0
        colleague = Brought("colleague", Brought("other team", root), ca=False).save(tmp_path / "other", "client")
        with pytest.raises(Denied, match="does not accept the authority"):
            Provider(up.address, client_identity(colleague))
        assert [client.name for client in Clients(up.tls).known()] == ["ann"]


def test_each_side_brings_a_certificate_from_an_authority_of_its_own(tiny, tmp_path, team):
    public = Brought("public root")
    tls = Brought("server", Brought("public issuer", public), False, "localhost").save(
        tmp_path / "provider/tls", "server"
    )
    (tls / "trusted").mkdir()
    (tls / "trusted" / "team.pem").write_bytes(team.chain)
    own = Brought("ann", team, ca=False).save(tmp_path / "ann", "client")
    with provider(tmp_path, tiny, ProviderConfig(2)) as up:
        address = up.address.replace("127.0.0.1", "localhost")
        with pytest.raises(Fault, match="not from the authority"):
            Provider(address, client_identity(own))
        (own / "provider-ca.pem").write_bytes(public.chain)
        assert say(ConverseStream(Provider(address, client_identity(own)), 2)) >= 0
        assert [(client.name, client.issuer) for client in Clients(tls).known()] == [("ann", "team")]


@contextmanager
def listening(identity):
    server, port = listen("127.0.0.1", 0, identity)
    server.start()
    try:
        yield lambda client: is_serving(connect(f"localhost:{port}", client))
    finally:
        server.stop(0)


def trusting(tls, *others):
    (tls / "trusted").mkdir()
    for other in others:
        shutil.copy(other / "ca.pem", tls / "trusted" / f"{other.name}.pem")
    return Authority(tls)


def test_clients_of_several_splitveil_authorities_are_all_served(tiny, tmp_path):
    folders = [tmp_path / "provider" / "tls", tmp_path / "second", tmp_path / "third"]
    clients = [Authority(folder).enrol(tmp_path / "users" / folder.name, folder.name) for folder in folders]
    own = trusting(*folders)
    with provider(tmp_path, tiny, ProviderConfig(2)) as up:
        for client in clients:
            assert say(ConverseStream(Provider(up.address, Identity(client.key, client.certificate, own.pem)), 2)) >= 0
    assert len({client.issuer for client in Clients(up.tls).known()}) == 3


def test_authorities_that_share_a_subject_and_have_no_key_identifier_still_work(tmp_path):
    """The first release made every authority so, and its clients' certificates name no more than that subject."""
    old = [Brought("splitveil authority") for _ in range(3)]
    folders = [each.save(tmp_path / f"old {number}", "ca") for number, each in enumerate(old)] + [tmp_path / "new"]
    clients = [Authority(folder).enrol(folder / "user", "ann") for folder in folders]
    clients.append(client_identity(Brought("bob", old[0], ca=False).save(tmp_path / "bob", "client")))
    for tls in folders[0], folders[-1]:
        own = trusting(tls, *(folder for folder in folders if folder != tls))
        with listening(own.server()) as serves:
            assert [serves(Identity(each.key, each.certificate, own.pem)) for each in clients] == [True] * 5


def test_a_server_outlives_its_certificate(tmp_path):
    authority = Authority(tmp_path)
    first, client = authority.server(days=4 / 86400), authority.enrol(tmp_path / "ann", "ann")
    with listening(first) as serves, listening(Identity(first.key, first.certificate, first.authority)) as unrenewed:
        while x509.load_pem_x509_certificate(first.certificate).not_valid_after_utc > datetime.now(UTC) - timedelta(
            0, 1
        ):
            time.sleep(0.1)
        assert serves(client) and not unrenewed(client)


def test_a_brought_certificate_is_replaced_while_serving_once_its_key_is_there_too(tmp_path, root):
    other = Brought("other root")
    first, second = (Brought("server", each, False, "localhost") for each in (root, other))
    authority = Authority(first.save(tmp_path, "server"))
    client = authority.enrol(tmp_path / "ann", "ann")
    believers = [Identity(client.key, client.certificate, each.chain) for each in (root, other)]
    with listening(authority.server()) as serves:
        (tmp_path / "server.pem").write_bytes(second.chain)
        assert list(map(serves, believers)) == [True, False]
        second.save(tmp_path, "server")
        assert list(map(serves, believers)) == [False, True]


def test_files_that_do_not_belong_together_are_named(tmp_path, root, team):
    team.save(tmp_path, "ca")
    (tmp_path / "ca.pem").write_bytes(team.chain.removesuffix(root.chain))
    with pytest.raises(BadInput, match="up to the root"):
        Authority(tmp_path)
    (tmp_path / "ca.pem").write_bytes(root.chain)
    with pytest.raises(BadInput, match=r"ca\.key must hold the key"):
        Authority(tmp_path)
    team.save(tmp_path, "client")
    (tmp_path / "client.pem").write_bytes(team.chain.removesuffix(root.chain))
    with pytest.raises(BadInput, match=r"provider-ca\.pem"):
        client_identity(tmp_path)


def test_a_weak_key_gets_no_certificate(tmp_path, root):
    draft = x509.CertificateSigningRequestBuilder().subject_name(root.name)
    for key in (rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP192R1())):
        with pytest.raises(BadInput, match="at least 2048 bits"):
            Clients(tmp_path).issue(draft.sign(key, hashes.SHA256()).public_bytes(PEM), "weak")


def with_twin_signature(identity):
    """Another valid certificate with another hash, which anyone can make from an ECDSA one."""

    def element(tag, body):
        size = len(body).to_bytes((len(body).bit_length() + 7) // 8)
        return bytes([tag]) + (size if len(body) < 128 else bytes([128 + len(size)]) + size) + body

    certificate = x509.load_pem_x509_certificate(identity.certificate)
    r, s = decode_dss_signature(certificate.signature)
    ecdsa_with_sha256, signature = bytes.fromhex("300a06082a8648ce3d040302"), encode_dss_signature(r, P256_ORDER - s)
    twin = element(0x30, certificate.tbs_certificate_bytes + ecdsa_with_sha256 + element(3, b"\0" + signature))
    return Identity(identity.key, x509.load_der_x509_certificate(twin).public_bytes(PEM), identity.authority)


def test_withdrawal_ends_open_streams_and_holds_for_good(tiny, tmp_path, splitveil):
    with provider(tmp_path, tiny, ProviderConfig(2)) as up:
        identity = up.enrol("ann")
        ann, bob = Provider(up.address, identity), Provider(up.address, up.enrol("bob"))
        lines, outbox = [ConverseStream(ann, 2), ConverseStream(bob, 2)], SimpleQueue()
        outbox.put(wire.ConverseRequest(route=ann.route(2), states=pack(torch.ones(1, WIDTH))))
        idle = ProviderStub(connect(up.address, identity)).Converse(iter(outbox.get, None), timeout=120)
        assert next(idle).HasField("token") and say(lines[0]) == say(lines[1])
        assert "ann: key" in splitveil("withdraw", "ann", "--home", tmp_path).stdout
        assert idle.code() == grpc.StatusCode.CANCELLED
        outbox.put(None)
        with pytest.raises(Denied, match="withdrawn"):
            while True:  # The provider is ending this client's streams one by one.
                say(lines[0], 2)
        assert say(lines[1], 2) >= 0
    with provider(tmp_path, tiny, ProviderConfig(2)) as up:
        for each in (identity, with_twin_signature(identity)):
            with pytest.raises(Denied, match="withdrawn"):
                Provider(up.address, each)
        with pytest.raises(BadInput, match="was withdrawn"):
            Clients(up.tls).issue(request_certificate(tmp_path / "ann" / "tls").read_bytes(), "innocent")
        assert say(ConverseStream(Provider(up.address, up.enrol("ann", "new laptop")), 2)) >= 0
    listed = splitveil("clients", "--home", tmp_path).stdout.splitlines()
    states = sorted((line.split(":")[0], line.endswith("withdrawn")) for line in listed)
    assert states == [("ann", False), ("ann", True), ("bob", False)]
    with pytest.raises(BadInput, match="no client"):
        Clients(up.tls).withdraw("anne")


def test_a_client_can_neither_continue_nor_disturb_anothers_conversation(tiny, tmp_path):
    rng = torch.Generator().manual_seed(0)
    own, other = torch.randn(2, 12, WIDTH, generator=rng)

    def step(line, start, states):
        return line.exchange(start, states, wire.Sampling())

    with provider(tmp_path, tiny, ProviderConfig(2)) as up:
        ann, eve = Provider(up.address, up.enrol("ann")), Provider(up.address, up.enrol("eve"))
        line = ConverseStream(ann, 2, 4)
        step(line, 0, own[:8])
        with pytest.raises(BadInput, match="only 0 are cached"):
            step(ConverseStream(eve, 2, 4), 8, own[8:])
        step(ConverseStream(eve, 2, 4), 0, other)
        torch.testing.assert_close(step(line, 8, own[8:]), tiny.stack.advance(own[None], 2, 4)[0, 8:])
        line.close()
        # These slots were just ann's.
        torch.testing.assert_close(
            step(ConverseStream(eve, 2, 4), 0, other[:1]), tiny.stack.advance(other[None, :1], 2, 4)[0]
        )


@contextmanager
def namespace(*unshare):
    """A network of its own, which lasts as long as the block. Gives its holder's pid and the way in."""
    pipe = subprocess.PIPE
    with subprocess.Popen([*unshare, "sh", "-c", "echo; cat"], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as held:
        if not held.stdout.readline():
            pytest.skip(f"cannot make a network namespace: {held.stderr.read().strip()}")
        yield held.pid, ["nsenter", f"--target={held.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture
def hosts():
    """Two networks joined by one cable, and to nothing else."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"network namespaces need {', '.join(missing)}")
    with (
        namespace("unshare", "--map-root-user", "--net") as (_, far),
        namespace(*far, "unshare", "--net") as (pid, near),
    ):
        cable = [*far, "ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", str(pid)]
        if (made := subprocess.run(cable, capture_output=True, text=True)).returncode:
            pytest.skip(f"cannot join two network namespaces: {made.stderr.strip()}")
        for number, host in enumerate((far, near), 1):
            steps = f"address add 192.0.2.{number}/24 dev cable\nlink set cable up\nlink set lo up\n"
            subprocess.run([*host, "ip", "-batch", "-"], input=steps, text=True, check=True)
        yield far, near


@pytest.mark.slow
def test_the_documented_steps_work_between_two_hosts(hosts, tiny_folder, tmp_path):
    (far, near), theirs, ours = hosts, tmp_path / "theirs", tmp_path / "ours"

    def run(host, home, *arguments, status=0):
        done = subprocess.run(
            [*host, *COMMAND, *arguments, "--home", home], capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    (tmp_path / "script.jsonl").write_text(json.dumps({"turns": ["Hello there"], "scheme": "plain"}))
    with ExitStack() as nodes:
        flags = "--home", theirs, "--model", tiny_folder, "--host", "0.0.0.0", "--port", 7070, "--name", "192.0.2.1"
        server = nodes.enter_context(node("provider", *flags, inside=far))
        assert "splitveil issue" in run(near, ours, "user", "--provider", "192.0.2.1:7070", status=2)
        issued = run(far, theirs, "issue", ours / "user" / "tls" / "client.csr", "--name", "laptop")
        (ours / "user" / "tls" / "client.pem").write_text(issued)
        await_line(server, "The provider serves")
        user = nodes.enter_context(node("user", "--home", ours, "--provider", "192.0.2.1:7070", inside=near))
        await_line(user, "The user node is on")
        play = "run", tmp_path / "script.jsonl", "--max-new-tokens", "4"
        run(near, ours, *play)
        run(far, theirs, "withdraw", "laptop")
        # The provider looks for withdrawals several times a second, so one run may yet slip in.
        tries = (subprocess.run([*near, *COMMAND, *play, "--home", ours], capture_output=True) for _ in range(5))
        assert b"withdrawn" in next(done for done in tries if done.returncode).stderr
    with closing(Log(theirs / "provider" / "log.sqlite")) as log:
        assert {call.client for call in log.calls() if call.method == "Converse" and log.was_answered(call)} == {
            "laptop"
        }
    key = (ours / "user" / "tls" / "client.key").read_bytes().splitlines()[1]
    assert not any(key in path.read_bytes() for path in theirs.rglob("*") if path.is_file())
    assert not (ours / "provider").exists()
