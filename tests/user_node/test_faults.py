"""Nodes that are killed, interrupted or out of disk, as real processes."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest
import torch
from nodes import COMMAND, await_line, node
from tiny import WIDTH

from orchestration.audit.scoring.ground_truth import align
from orchestration.home import Home
from orchestration.scripts.session import Session
from provider_node.evidence.streams import read_streams
from provider_node.log.database import Log
from splitveil.errors import Fault
from splitveil.v1.provider_pb2 import Sampling
from splitveil.wire.certificates import Authority
from user_node.client import Client
from user_node.records.ledger import ConversationEntry, ConversationLedger, Ledger
from user_node.remote.link import Link
from user_node.settings import TrainingSettings
from user_node.training.keys import Key

pytestmark = pytest.mark.slow

STEPS = {"steps": 12, "length": 16, "seed": 1}
# It saves after every step, and stands still in the eighth so that the kill lands there.
STALLING = """
import sys, threading
from user_node.training import loop
from user_node.schemes.tag import TagTrainer

loop.CHECKPOINT_SECONDS = -1
loss = TagTrainer.loss

def stalling(self, step, draws):
    if step == 7:
        print("stalled", file=sys.stderr, flush=True)
        threading.Event().wait()
    return loss(self, step, draws)

TagTrainer.loss = stalling
"""


class Provider:
    def __init__(self, home, model, processes):
        self.home, self._model, self._processes = home, model, processes

    def start(self):
        flags = "--model", self._model, "--split", 2, "--limit", "conversations=9"
        self.process = self._processes.enter_context(node("provider", "--home", self.home.path, *flags))
        await_line(self.process, "The provider serves")
        return self.home.provider.running().address

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def provider(tiny_folder, tmp_path_factory):
    with ExitStack() as processes:
        provider = Provider(Home(tmp_path_factory.mktemp("home")), tiny_folder, processes)
        provider.address = provider.start()
        Authority(provider.home.provider.folder / "tls").enrol(provider.home.user.folder / "tls", "user")
        yield provider


@pytest.fixture
def client(provider):
    with Client(provider.home.user.folder, provider.address, "cpu") as client:
        client.remote.patience = 300
        yield client


@pytest.fixture
def log(provider):
    with closing(Log(provider.home.log)) as log:
        yield log


def test_a_provider_that_is_killed_mid_reply_and_restarted_costs_no_text(provider, client, log, tiny):
    client.train("noise")
    ways = [{"scheme": "plain"}, {"scheme": "noise", "temperature": 1}]
    choices = [way | {"max_new_tokens": 16, "seed": 5} for way in ways]
    states, book = torch.randn(4, WIDTH), Ledger(client.folder / "steps.sqlite")
    link = Link(client.remote, ConversationLedger(book))
    link.ledger.open_turn(ConversationEntry(settings={}, model="", split=2), 0)

    def begin(choice):
        conversation = client.conversation(**choice)
        conversation.say("Name a river.")
        reply = conversation.stream("And a longer one?")
        return next(reply) + next(reply), reply

    def step():
        return link.next_token(2, states, Sampling())

    expected, token = [start + "".join(rest) for start, rest in map(begin, choices)], step()
    before = len(log.calls())
    *begun, (_, abandoned) = map(begin, [*choices, choices[0] | {"name": "abandoned"}])
    provider.kill()
    cut = [log.records(call) for call in log.calls()[before:]]
    client.remote.patience = 0.2
    with pytest.raises(Fault, match="cannot reach the provider"):
        next(abandoned)
    client.remote.patience = 300
    with pytest.raises(Fault, match="it is down"):
        client.conversation(scheme="plain").say("A new conversation is told at once.")
    with ThreadPoolExecutor() as pool:
        resumed = [pool.submit("".join, rest) for _, rest in begun]
        stepped = pool.submit(step)
        assert provider.start() == provider.address
    assert [start + rest.result() for (start, _), rest in zip(begun, resumed, strict=True)] == expected
    with closing(book):
        digests = next(iter(book)).digests[0]
    assert stepped.result() == token and len(digests) >= 3 and len(set(digests)) == 1

    # Fresh noise would let the provider average, so a replay is the same bytes.
    def requests(records):
        return [record.body for record in records if record.direction == "request"]

    replays = [requests(log.records(call)) for call in log.calls()[before + len(cut) :]]
    for sent in map(requests, cut[:2]):
        assert len(sent) > 2 and any(replay[: len(sent)] == sent for replay in replays)
    streams = {digest: each for each in read_streams(log, tiny.fingerprint, WIDTH) for digest in each.digests}
    with closing(Ledger(provider.home.ledger)) as ledger:
        recorded = list(ledger)
    truths = [align(each, streams, tiny.chat) for each in recorded]
    assert [truth.missing_turns for truth in truths] == [0] * 6
    for each, truth in zip(recorded[2:4], truths[2:4], strict=True):
        assert sum(digests.count(each.digests[0][0]) for digests in each.digests.values()) == 2
        assert [passage.message.role for passage in truth.messages] == ["user", "assistant"] * 2
        last = truth.messages[-1]
        assert all(last.view.returned[placed.position] == placed.token for placed in last.message.tokens)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process's files")
def test_a_provider_that_cannot_write_answers_nothing_until_it_can(provider, client, log):
    conversation = client.conversation(scheme="plain", max_new_tokens=4)
    conversation.say("Before.")
    process, unlimited = psutil.Process(provider.process.pid), (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
    try:
        logged = len(list(log))
        for each in (conversation, client.conversation(scheme="plain")):
            with pytest.raises(Fault, match="does not serve unlogged"):
                each.say("During.")
            assert each.turns[-1].reply == ""
        with pytest.raises(Fault, match="does not serve unlogged"):
            client.remote.loss(torch.ones(1, 1, WIDTH), 2, torch.tensor([[1]]))
        assert len(list(log)) == logged
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    assert client.conversation(scheme="plain", max_new_tokens=4).say("Before.").reply == conversation.turns[0].reply


@pytest.mark.parametrize("flag", ["--withhold=states", "--limit=conversations=8"])
def test_terms_that_the_running_provider_contradicts_are_refused(provider, splitveil, flag):
    assert "running with" in splitveil("up", "--home", provider.home.path, flag, status=2).stderr


def test_a_user_node_that_is_killed_in_training_resumes_to_the_same_key(provider, client, tmp_path):
    (tmp_path / "stalling.py").write_text(STALLING)
    settings, done = TrainingSettings(**STEPS), []
    with node("user", "--home", provider.home.path, "--plugin", tmp_path / "stalling.py") as user:
        await_line(user, "The user node is on")
        with closing(Session(provider.home)) as session, ThreadPoolExecutor(1) as pool:
            training = pool.submit(session.train, "tag", settings, lambda *_: None)
            await_line(user, "stalled")
            user.kill()
            assert isinstance(training.exception(), Fault)
    assert client.keyring.get("tag") is None and Key.load(client.keyring.checkpoint_path("tag")).done == 7
    resumed = client.train("tag", settings, lambda task, step, _: "Training the tag" in task and done.append(step))
    assert done == list(range(7, 13))
    client.keyring.path("tag").unlink()
    torch.testing.assert_close(resumed.tensors, client.train("tag", settings).tensors, atol=1e-4, rtol=1e-4)


def test_ctrl_c_in_a_reply_leaves_no_process_behind(tiny_folder, tmp_path):
    command = [*COMMAND, "chat", "--home", tmp_path, "--model", tiny_folder, "--scheme", "plain"]
    pipe = subprocess.PIPE
    # A background job inherits an ignored SIGINT, and would pass that on.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0) as chat:
        signal.signal(signal.SIGINT, inherited)
        chat.stdin.write(b"Name a river.\n")
        chat.stdin.flush()
        assert chat.stdout.read(1)
        family = psutil.Process(chat.pid).children(recursive=True)
        assert len(family) >= 3  # both nodes, and the process that renders the chat template
        os.killpg(chat.pid, signal.SIGINT)
        assert b"Traceback" not in chat.stderr.read()

    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    # An orphan cannot be waited for, only looked for.
    deadline = time.monotonic() + 60
    while any(map(alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert not list(tmp_path.glob("*/node.json"))
