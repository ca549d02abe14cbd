"""An install outside the checkout has all that the checkout has."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from paths import ROOT

pytestmark = pytest.mark.slow

PACKAGES = ("splitveil", "splitveil_client", "user_node", "provider_node", "orchestration")


def files_in(folder):
    return {
        path.relative_to(folder).as_posix()
        for name in PACKAGES
        for path in (folder / name).rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Give the files of the checkout's packages, and a folder that holds the unpacked wheel."""
    source, installed = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    return files_in(source), installed


def test_the_wheel_holds_every_module_and_data_file_and_the_licence(built):
    wanted, installed = built
    assert files_in(installed) == wanted and "orchestration/demo.yaml" in wanted
    (about,) = (path for path in installed.iterdir() if path.name not in PACKAGES)
    assert "License-Expression: Apache-2.0" in (about / "METADATA").read_text()
    assert "Apache License" in (about / "licenses" / "LICENSE").read_text()


def test_measure_detection_runs_from_the_wheel(built):
    # With -m, the packages in the working folder come before the checkout's.
    command = [sys.executable, "-B", "-m", "orchestration", "measure", "detection"]
    sets = json.loads(subprocess.check_output(command, cwd=built[1]))["examples"]
    assert list(sets) == ["tickets", "clinical", "code"]
    for name, scores in sets.items():
        lines = (built[1] / "orchestration" / "evaluation" / "data" / f"{name}.jsonl").read_text().splitlines()
        for label, outcome in ("hide", "hidden"), ("keep", "kept"):
            labelled = sum(len(json.loads(line)[label]) for line in lines)
            assert 0.8 * labelled < scores[label][outcome] <= scores[label]["of"] == labelled
