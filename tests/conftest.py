import os
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tiny models gain nothing from more, and two files run at once.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tiny import save_model

    return save_model(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    from provider_node.model import Model

    return Model.load(tiny_folder, "cpu")


@pytest.fixture
def client(tiny):
    """Both nodes in this process, over real TLS."""
    from orchestration.scratch import scratch_pair

    with scratch_pair(tiny, 2) as client:
        yield client


@pytest.fixture
def log(client):
    from provider_node.log import Log

    with closing(Log(client.folder.parent / "provider" / "log.sqlite")) as log:
        yield log


@pytest.fixture(scope="session")
def splitveil():
    def run(*arguments, status=0, stdin="", **environment):
        command = [sys.executable, "-m", "orchestration", *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=400, env=os.environ | environment
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
