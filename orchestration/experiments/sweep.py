"""A sweep runs trials, here or on a Ray cluster, and stores each result as it comes."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from orchestration.cluster import Cargo, Cluster
from orchestration.experiments.small_model import small_model
from orchestration.experiments.trial import Setting, Trial, TrialResult, run_trial
from splitveil.corpus import Corpus
from splitveil.errors import SplitveilError
from splitveil.files import write_private
from splitveil.progress import Progress, silent


class Sweep:
    def __init__(
        self,
        folder: Path,
        size: Literal["quick", "full"],
        model: str | None,
        corpus: Path | None,
        seed: int,
        device: str,
        ray: str | None,
        encoders: int | None = None,
    ) -> None:
        self.progress: Progress = silent
        self.size, self.encoders, self.about = size, encoders, ""
        self._folder, self._model, self._corpus = folder, model, Corpus.load(corpus)
        self._setting = Setting(model="", corpus=corpus, size=size, seed=seed, device=device)
        self._cluster = Cluster(ray) if ray else None

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    def run(self, trials: Sequence[Trial], pretrained: str | None = None) -> list[TrialResult]:
        """Runs on the user's model if they named one, else on `pretrained`, else on a small one trained here."""
        return list(map(TrialResult.model_validate, self._stored(trials, pretrained)))

    def steal_head(self, queries: int) -> list[dict[str, float]]:
        (stored,) = self._stored([Trial(scheme="head-only", queries=queries)], None)
        return list(stored["curve"])

    def _stored(self, trials: Sequence[Trial], pretrained: str | None) -> list[dict[str, Any]]:
        seed, device = self._setting.seed, self._setting.device
        source = self._model or pretrained
        source = source or str(small_model(self._folder, self._corpus, self.size, seed, self.progress, device))
        setting = self._setting.model_copy(update={"model": source})
        self.about = f"{Path(source).name}, {self.size} size, seed {seed}"
        paths = [self._path(setting, trial) for trial in trials]
        waiting = {path: trial for path, trial in zip(paths, trials, strict=True) if not path.exists()}
        total, task = (
            len(set(paths)),
            f"Trials of {trials[0].scheme}" if len({each.scheme for each in trials}) == 1 else "Trials",
        )
        self.progress(task, total - len(waiting), total)
        for done, (path, result) in enumerate(self._results(setting, waiting), total - len(waiting) + 1):
            write_private(path, json.dumps(result, indent=1).encode())
            self.progress(task, done, total)
        return [json.loads(path.read_bytes()) for path in paths]

    def _results(self, setting: Setting, waiting: dict[Path, Trial]) -> Iterator[tuple[Path, dict[str, Any]]]:
        if not self._cluster:
            for path, trial in waiting.items():
                yield path, run_trial(setting, trial, self._folder / "cache", self.progress)
            return
        work, paths = [(setting, trial) for trial in waiting.values()], list(waiting)
        sources = [setting.model] + [str(setting.corpus)] * bool(setting.corpus)
        for index, result in self._cluster.results(_on_worker, work, sources, setting.device):
            if isinstance(result, SplitveilError):
                raise result
            yield paths[index], result

    def _path(self, setting: Setting, trial: Trial) -> Path:
        folder = Path(setting.model)
        # A model that was replaced in its folder must not be answered from old results.
        files = (
            [(each.name, each.stat().st_mtime_ns) for each in sorted(folder.iterdir())]
            if self._model and folder.is_dir()
            else []
        )
        model = self._model or folder.name
        about = version("splitveil"), model, files, self._corpus.digest, setting.size, setting.seed, trial.model_dump()
        return self._folder / "trials" / f"{trial.scheme}-{hashlib.sha256(repr(about).encode()).hexdigest()[:16]}.json"


def _on_worker(cargo: Cargo, setting: Setting, trial: Trial) -> dict[str, Any]:
    moved = {"model": cargo.find(setting.model), "corpus": setting.corpus and Path(cargo.find(str(setting.corpus)))}
    return run_trial(setting.model_copy(update=moved), trial, cargo.folder / "cache")
