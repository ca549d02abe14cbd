"""The nodes' options are declared once, and reach a command as they were typed."""

import subprocess
import sys

import pytest
from typer import Typer
from typer.testing import CliRunner

from orchestration.commands.options import node_flags
from orchestration.nodes.options import NodeOptions, to_flags


def parse(flags):
    app, parsed = Typer(), []

    @app.command()
    @node_flags()
    def command(options: NodeOptions):
        parsed.append(options)

    assert CliRunner().invoke(app, flags, catch_exceptions=False).exit_code == 0
    return parsed[0]


def test_options_survive_being_spelt_as_flags_for_a_spawned_node():
    provider = {"model": "some/model", "split": 0, "cache_mib": 8, "withhold": ["states", "logprobs"], "port": 9}
    options = NodeOptions(**provider, user={"policy": "strict", "marks": True, "record": False, "openai_port": 8})
    assert parse(to_flags(options.for_provider() | options.user.model_dump())) == options
    assert parse([]) == parse(["--port=0", "--openai-port=0"]) == NodeOptions()


def test_paths_are_made_absolute_but_an_upstreams_model_is_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "model", "plugin.py", "policy.yaml":
        (tmp_path / name).write_text("base: marked")
    options = parse(["--model=model", "--plugin=plugin.py", "--plugin=a.module", "--policy=policy.yaml"])
    assert (options.model, options.user.policy) == (str(tmp_path / "model"), str(tmp_path / "policy.yaml"))
    assert options.plugins == [str(tmp_path / "plugin.py"), "a.module"]
    assert parse(["--model=model", "--upstream=http://127.0.0.1:1"]).model == "model"


@pytest.mark.parametrize("code", ["import splitveil_client", "from orchestration.cli import build; build()"])
def test_starting_imports_no_slow_library(code):
    slow = "{'torch', 'transformers', 'wordfreq', 'onnxruntime', 'matplotlib', 'numba'}"
    command = [sys.executable, "-c", f"{code}; import sys; print(*{slow} & set(sys.modules))"]
    assert subprocess.check_output(command, text=True).split() == []
