"""Nodes that are killed and come back, and an `up` that is killed while it starts them."""

import json
import signal
import time

import psutil
import pytest
from nodes import await_line, node
from scripted_upstream import scripted_upstream

from orchestration.home import Home

pytestmark = pytest.mark.slow


def until(holds):
    deadline = time.monotonic() + 200
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def kill(*nodes, by=signal.SIGKILL):
    for each in nodes:
        psutil.Process(each.alive().pid).send_signal(by)
    until(lambda: not any(each.alive() for each in nodes))


def processes_of(home):
    flag = f"--home={home.path}"
    return [each for each in psutil.process_iter(["cmdline"]) if flag in (each.info["cmdline"] or [])]


@pytest.fixture
def home(tmp_path, splitveil):
    home = Home(tmp_path / "home")
    yield home
    splitveil("down", "--home", home.path)
    assert not processes_of(home)


@pytest.fixture
def at_home(home, splitveil):
    return lambda *arguments, **more: splitveil(*arguments, "--home", home.path, **more)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text("base: marked\ndeny: [Kingfisher]")
    return tmp_path / "policy.yaml"


def test_a_killed_user_node_keeps_its_upstream_and_options_until_down(home, at_home, policy, tmp_path):
    (tmp_path / "script.yaml").write_text("conversations:\n- turns: [Off the record]")
    with scripted_upstream() as server:
        at_home("up", "--upstream", server.url, "--model", "m", "--no-record", "--marks", "--policy", policy)
        before = home.user.running()
        kill(home.user)
        assert "brings it back" in at_home("status").stdout
        at_home("run", tmp_path / "script.yaml")
        at_home("chat", stdin="Off the record\n")
        assert [json.loads(body)["model"] for body in server.bodies] == ["m", "m"]
        assert not [path for path in home.path.rglob("*.*") if b"Off the record" in path.read_bytes()]
        assert "would come back with the upstream" in at_home("up", "--model", "other", status=2).stderr

        # Neither a run nor a start that fails makes it forget.
        hidden = policy.rename(tmp_path / "hidden")
        assert "no policy" in at_home("up", status=2).stderr
        hidden.rename(policy)
        at_home("up")
        after = home.user.running()
        assert (after.options, after.policy, after.base_url) == (before.options, before.policy, before.base_url)
        assert not home.provider.alive()

        kill(home.user, by=signal.SIGTERM)
        at_home("up", "--no-marks")
        assert home.user.running().options.user == before.options.user.model_copy(update={"marks": False})
        kill(home.user)
        at_home("down")
        at_home("up", "--upstream", server.url)
        assert home.user.running().options.user.record and not home.user.running().options.user.policy


def test_both_nodes_come_back_as_they_were(home, at_home, tiny_folder, policy, splitveil, tmp_path):
    flags = "--split", 1, "--withhold", "gradients", "--no-record", "--marks", "--policy", policy
    at_home("up", "--model", tiny_folder, *flags)
    before = [each.running().options for each in home.nodes]
    kill(*home.nodes)
    at_home("up")
    assert [each.running().options for each in home.nodes] == before

    far, address = Home(tmp_path / "far"), home.provider.running().address
    far.user.folder.mkdir(parents=True)
    (far.user.folder / "tls").symlink_to(home.user.folder / "tls")
    with node("user", "--home", far.path, "--provider", address, "--no-record") as user:
        await_line(user, "The user node is on")
    assert f"{address}: serving" in splitveil("up", "--home", far.path).stdout
    record = far.user.running().options.user.record
    assert splitveil("down", "--home", far.path).stdout == "user: stopped\nprovider: was not running\n"
    assert record is False


def interrupt_up(home, model, by):
    with node("up", "--home", home.path, "--model", model, "--no-record") as up:
        await_line(up, "Starting the nodes")
        up.send_signal(by)
        up.wait()


def test_nodes_that_are_starting_are_seen_and_stopped(home, at_home, tiny_folder):
    interrupt_up(home, tiny_folder, signal.SIGKILL)
    for process in processes_of(home):
        process.suspend()
    assert at_home("status").stdout.count(": starting, pid") == 2
    assert "already running" in at_home("user", status=2).stderr
    assert at_home("down").stdout == "user: stopped\nprovider: stopped\n"
    assert not processes_of(home)


def test_a_start_that_fails_unwatched_leaves_nothing_and_one_that_works_is_joined(home, at_home, tiny_folder, tmp_path):
    interrupt_up(home, tmp_path, signal.SIGHUP)
    until(lambda: not processes_of(home))
    interrupt_up(home, tiny_folder, signal.SIGKILL)
    pids = [each.alive().pid for each in home.nodes]
    assert "no text is recorded" in at_home("up").stdout
    assert [each.running().pid for each in home.nodes] == pids


def test_a_node_whose_parent_died_before_recording_it_never_starts(home, at_home):
    at_home("user", "--launch=detached", "--upstream", "http://127.0.0.1:1", apart=True)
    assert not home.user.folder.exists()
