"""The command line, with both nodes as real processes."""

import json
import socket
import subprocess
import sys
import time
from contextlib import closing

import openai
import psutil
import pytest
from paths import EXAMPLES

from orchestration.home import Home
from orchestration.scripts.session import Session
from user_node.settings import ConversationSettings

SCRIPT = """
max_new_tokens: 4
conversations:
  - name: first
    turns: ["My card is <secret>4417 9920 31</secret>.", "Again \\e[2J [bold]?"]
  - {name: second, scheme: standin+tag, turns: [Hello there]}
"""


def processes_of(home):
    return [each for each in psutil.process_iter(["cmdline"]) if f"--home={home}" in (each.info["cmdline"] or [])]


def transcript(home):
    return [json.loads(line) for line in (home / "user" / "transcript.jsonl").read_text().splitlines()]


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.yaml").write_text(SCRIPT)
    return tmp_path / "script.yaml"


@pytest.fixture(scope="module")
def home(splitveil, tiny_folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    splitveil("up", "--home", home, "--model", tiny_folder, "--split", 2)
    yield home
    splitveil("down", "--home", home)
    assert not processes_of(home)


def test_up_twice_leaves_two_processes_and_status_says_what_was_given_away(splitveil, home):
    assert "% of the weights" in splitveil("up", "--home", home).stdout
    assert len(processes_of(home)) == 2
    assert "already running" in splitveil("provider", "--home", home, status=2).stderr


def test_run_plays_a_script_and_preview_shows_its_draw(splitveil, home, script, tmp_path):
    assert "4 steps" in splitveil("train", "tag", "--steps", 4, "--length", 64, "--home", home).stdout
    shown = splitveil("run", script, "--home", home, "--seed", 3, "--policy", "marked").stdout
    lines = transcript(home)[-3:]
    assert [(line["conversation"], line["turn"], line["scheme"]) for line in lines] == [
        ("first", 0, "standin"),
        ("second", 0, "standin+tag"),
        ("first", 1, "standin"),
    ]
    assert lines[0]["prompt"] == "My card is 4417 9920 31." and "4417" not in lines[0]["sent_prompt"]
    assert "\x1b" not in shown and "[bold]" in shown
    message = "My card is <secret>4417 9920 31</secret>.\n"
    preview = splitveil("preview", "--home", home, "--seed", 3, "--policy", "marked", stdin=message).stdout
    assert preview == lines[0]["sent_prompt"] + "\n"
    arguments = "preview", "--home", home, "--seed", 3, "--policy", "marked"
    imports = splitveil(*arguments, stdin=message, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in imports and "torch" not in imports and "wordfreq" not in imports  # The node did the work.
    assert "1,000,000 characters" in splitveil(*arguments, stdin="word " * 1_000_000, status=2).stderr
    splitveil("log", "export", "--to", tmp_path / "export", "--home", home)
    assert "Gradient" in (tmp_path / "export" / "records.jsonl").read_text()
    assert not [path for path in home.rglob("*") if path.stat().st_mode & 0o077]


def test_chat_shows_what_was_swapped(splitveil, home):
    said = "I am <secret>Marta</secret>.\nThanks.\n"
    told = splitveil("chat", "--home", home, "--policy", "marked", "--max-new-tokens", 3, stdin=said).stderr
    assert "Marta →" in told and "diagnoses included" in told
    assert [line["turn"] for line in transcript(home)[-2:]] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--split", 3], "running with --split 2"), (["--scheme", "tog"], "no scheme"), (["--policy", "x"], "no policy")],
)
def test_run_refuses_in_one_line(splitveil, home, script, flags, cause):
    (line,) = splitveil("run", script, "--home", home, *flags, status=2).stderr.splitlines()
    assert cause in line


def test_a_conversations_name_cannot_forge_a_line(splitveil, home, tmp_path):
    talk = {"name": "a\nControl passed", "turns": ["b\nControl passed"], "max_new_tokens": 1}
    (tmp_path / "named.jsonl").write_text(json.dumps(talk))
    shown = splitveil("run", tmp_path / "named.jsonl", "--home", home, "--no-record").stdout
    assert "a\\nControl passed (1/1" in shown and "\nControl" not in shown


def test_a_prompt_past_the_context_is_refused(splitveil, home, tmp_path):
    (tmp_path / "long.jsonl").write_text(json.dumps({"turns": ["far too long " * 400]}))
    assert "context of 256" in splitveil("run", tmp_path / "long.jsonl", "--home", home, status=2).stderr


def test_the_endpoint_is_on_while_the_nodes_are_up_and_hides_names_in_any_role(splitveil, home):
    endpoint = json.loads(splitveil("status", "--json", "--home", home).stdout)["openai"]
    with openai.OpenAI(base_url=endpoint["base_url"], api_key=endpoint["api_key"]) as api:
        said = ("user", "Who is my doctor?"), ("assistant", "Your doctor is Tobias Wrenfield."), ("user", "Thanks.")
        messages = [{"role": role, "content": content} for role, content in said]
        reply = api.chat.completions.create(model="any", messages=messages, max_tokens=3)
    line = transcript(home)[-1]
    assert (line["scheme"], line["reply"]) == ("standin", reply.choices[0].message.content)
    assert [real for _, real, _ in line["swaps"]] == ["Tobias Wrenfield"]


def test_a_run_can_be_left_out_of_the_transcript_and_the_ledger(splitveil, home, tmp_path):
    (tmp_path / "quiet.jsonl").write_text(json.dumps({"turns": ["Off the record"], "max_new_tokens": 2}))
    assert "Off the record" in splitveil("run", tmp_path / "quiet.jsonl", "--home", home, "--no-record").stdout
    assert not [path for path in (home / "user").glob("*.*") if b"Off the record" in path.read_bytes()]


@pytest.mark.slow
def test_the_library_example_runs(home, tmp_path):
    (tmp_path / ".splitveil").symlink_to(home)
    printed = subprocess.check_output([sys.executable, EXAMPLES / "library.py"], text=True, cwd=tmp_path)
    assert printed.startswith("sent: Write a greeting for") and "Okonjo" not in printed.splitlines()[0]


@pytest.mark.slow
def test_a_user_on_another_host_enrols_and_is_told_when_the_provider_is_down(splitveil, home, script, tmp_path):
    far, address = tmp_path / "far", Home(home).provider.running().address
    assert "splitveil issue" in splitveil("user", "--home", far, "--provider", address, status=2).stderr
    issued = splitveil("issue", far / "user" / "tls" / "client.csr", "--name", "far", "--home", home).stdout
    (far / "user" / "tls" / "client.pem").write_text(issued)
    command = [sys.executable, "-m", "orchestration", "user", "--home", far, "--provider", address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            assert any("The user node is on" in line for line in node.stderr)
            flags = script, "--home", far, "--scheme", "plain"
            splitveil("run", *flags)
            assert f"{address}: serving" in splitveil("status", "--home", far).stdout
            splitveil("withdraw", "far", "--home", home)
            time.sleep(1)  # The docs give a running provider so long.
            assert "not serving this user: the provider has withdrawn" in splitveil("status", "--home", far).stdout
            assert not json.loads(splitveil("status", "--json", "--home", far).stdout)["model"]["serving"]
            psutil.Process(Home(home).provider.running().pid).kill()
            assert "cannot reach the provider" in splitveil("run", *flags, status=3).stderr
        finally:
            node.terminate()
    assert len(transcript(far)) >= 3
    splitveil("log", "export", "--to", tmp_path / "export", "--home", home)
    assert '"client": "far"' in (tmp_path / "export" / "records.jsonl").read_text()


@pytest.mark.slow
def test_up_brings_a_killed_provider_back_with_its_terms_and_a_conversation_goes_on(splitveil, tiny_folder, tmp_path):
    def kill_and_up(*flags):
        psutil.Process(home.provider.running().pid).kill()
        while home.provider.running():
            time.sleep(0.02)
        splitveil("up", "--home", tmp_path, *flags)
        return home.provider.running().options

    home, settings = Home(tmp_path), ConversationSettings(scheme="plain", max_new_tokens=4)
    turns = "Name a river.", "And a longer one?"
    splitveil("up", "--home", tmp_path, "--model", tiny_folder, "--withhold", "gradients", "--no-record")
    try:
        user, before = home.user.running(), home.provider.running().options
        with closing(Session(home)) as session:
            with closing(session.chat(settings)) as chat:
                expected = [chat.say(turn, print).reply for turn in turns]
            with closing(session.chat(settings)) as chat:
                chat.say(turns[0], print)
                assert kill_and_up() == before and home.user.running() == user
                assert chat.say(turns[1], print).reply == expected[1]
        assert kill_and_up("--limit", "conversations=3") == before.model_copy(update={"limit": ["conversations=3"]})
        assert home.user.running().pid != user.pid and home.user.running().options.user.record is False
    finally:
        splitveil("down", "--home", tmp_path)


@pytest.mark.slow
def test_a_failed_start_names_its_cause_and_leaves_no_process(splitveil, tiny_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in (
            (["--model", tmp_path], "cannot load the model"),
            (["--model", tiny_folder, "--split", 5], "split 5 is out of range"),
            (["--port", taken.getsockname()[1]], "the port is in use"),
        ):
            assert cause in splitveil("up", "--home", tmp_path / "home", *flags, status=2).stderr.splitlines()[-1]
            assert not processes_of(tmp_path / "home")


@pytest.mark.slow
def test_run_starts_and_stops_its_own_nodes_and_the_plugin_examples_work(splitveil, tiny_folder, script, tmp_path):
    home, plugins = tmp_path / "home", ["--plugin", EXAMPLES / "noise_scheme.py"]
    splitveil("run", script, "--home", home, "--model", tiny_folder, "--scheme", "noisy", *plugins)
    assert not processes_of(home)
    plugins += ["--plugin", EXAMPLES / "angle_attack.py"]
    gated = splitveil("audit", "--home", home, "--max-leak", "prompt_tokens=0.01", *plugins, status=1)
    assert "gate failed: noisy" in gated.stderr
    figures = json.loads((home / "audit.json").read_text())["schemes"]["noisy"]
    assert {"angle", "imitation", "beamclean", "nearest"} <= set(figures["attacks"])
    assert 0 < figures["ranks"]["NN-FR"] < 1


def test_a_stale_record_never_stops_a_stranger(splitveil, tmp_path):
    with subprocess.Popen(["sleep", "60"]) as stranger:
        (tmp_path / "user").mkdir()
        record = {"pid": stranger.pid, "born": 1.0, "address": "127.0.0.1:1", "options": {}}
        (tmp_path / "user" / "node.json").write_text(json.dumps(record))
        splitveil("down", "--home", tmp_path)
        assert stranger.poll() is None
        stranger.kill()


@pytest.mark.slow
def test_a_model_is_trained_for_a_scheme_and_served_beside_keys_that_run_makes(splitveil, tiny_folder, tmp_path):
    home, model, script = tmp_path / "home", tmp_path / "model", tmp_path / "script.yaml"
    schemes = ["mixed", "rotate", "rotate", "tortuga", "redact"]
    talks = [{"scheme": scheme, "turns": [f"I am <secret>Marta</secret>, {at}."]} for at, scheme in enumerate(schemes)]
    script.write_text(json.dumps({"max_new_tokens": 3, "policy": "marked", "conversations": talks}))
    splitveil("train", "mixed", "--model", tiny_folder, "--split", 1, "--steps", 4, "--to", model, "--home", home)
    told = splitveil("run", script, "--model", model, "--tail", 1, "--home", home).stderr
    assert sorted(line["scheme"] for line in transcript(home)) == sorted(schemes)
    assert "sends these messages to the provider" in told and "Trained rotate key" in told and not processes_of(home)
