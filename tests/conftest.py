import io
import os
import random
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tiny models gain nothing from more, and two files run at once.
os.environ["SPLITVEIL_ATTACKER_MODEL"] = "none"  # No test may depend on which models have been downloaded.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="Draw other keys, stand-ins and tensors.")
    parser.addoption("--device", default="cpu", help="Run the tiny model here, such as on cuda.")


def reseed(config, name):
    """Stand in for the operating system's randomness, so that a test gets the same keys alone as in any company."""
    import torch

    from user_node import rng

    source = random.Random(f"{config.getoption('seed')} {name}")
    torch.manual_seed(source.getrandbits(63))
    rng.secrets = SimpleNamespace(token_bytes=source.randbytes, token_hex=lambda size: source.randbytes(size).hex())


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    reseed(request.config, fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    reseed(item.config, item.name)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tiny import save_model

    return save_model(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="session")
def tiny(tiny_folder, pytestconfig):
    from provider_node.service.model import Model

    return Model.load(tiny_folder, pytestconfig.getoption("device"))


@pytest.fixture
def client(tiny):
    """Both nodes in this process, over real TLS."""
    from orchestration.scratch import scratch_pair

    with scratch_pair(tiny, 2) as client:
        yield client


@pytest.fixture
def log(client):
    from provider_node.log.database import Log

    with closing(Log(client.folder.parent / "provider" / "log.sqlite")) as log:
        yield log


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in this thread, so it is stopped before another file's tests."""
    from pages import chromium

    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def splitveil():
    """A command runs in this process, which has its libraries loaded, unless it is `apart` or has an environment."""

    def run(*arguments, status=0, stdin="", apart=False, **environment):
        arguments = [*map(str, arguments)]
        if apart or environment:
            command, environment = [sys.executable, "-m", "orchestration", *arguments], os.environ | environment
            done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=400, env=environment)
        else:
            done = run_here(arguments, stdin)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def run_here(arguments, stdin):
    from orchestration.cli import main

    streams = {"stdin": io.TextIOWrapper(io.BytesIO(stdin.encode())), "stdout": io.StringIO(), "stderr": io.StringIO()}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        for name, value in (streams | {"argv": ["splitveil", *arguments]}).items():
            patch.setattr(sys, name, value)
        main()
    return subprocess.CompletedProcess(
        arguments, ended.value.code, streams["stdout"].getvalue(), streams["stderr"].getvalue()
    )
