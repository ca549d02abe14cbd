"""This module picks the model that guesses hidden values: the one that is named, or else the largest at hand."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import CacheNotFound, scan_cache_dir
from safetensors import SafetensorError, safe_open
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from provider_node.service.model import Model
from splitveil.errors import BadInput
from splitveil.model.packing import pack_linears

VARIABLE, NO_MODEL = "SPLITVEIL_ATTACKER_MODEL", "none"
BYTES_FOR_A_PARAMETER = 8  # Its float32 weights may take half of the free memory.


class AttackerModels:
    """A named model is loaded at once, so that a wrong name does not cost a whole audit."""

    def __init__(self, named: str | None, most_parameters: float, device: str) -> None:
        self._named, self._most, self._device = named or os.environ.get(VARIABLE), most_parameters, device
        self._best = self._load(self._named) if self._named and self._named != NO_MODEL else None

    def offer(self, model: Model) -> None:
        """The log's own model is in memory already, so it is at hand whatever its size."""
        if not self._named and _size(model) > _size(self._best):
            self._best = model

    def best(self) -> Model | None:
        most = min(self._most, psutil.virtual_memory().available / BYTES_FOR_A_PARAMETER)
        for size, name, folder in [] if self._named else sorted(_downloaded(), reverse=True):
            if _size(self._best) < size <= most and not (self._best and self._best.source == name):
                with suppress(BadInput):  # A download may be partial.
                    self._best = self._load(str(folder))
                    self._best.source = name
        return self._best

    def why_none(self) -> str:
        if self._named:
            return "it was turned off"
        return "no language model of a size for this budget has been downloaded; name one with --attacker-model"

    def _load(self, source: str) -> Model:
        model = Model.load(source, self._device)
        model.check_cut(0)  # This finds out whether it can use a KV cache.
        pack_linears(model.stack.model)
        return model


def _size(model: Model | None) -> int:
    return int(model.stack.model.num_parameters()) if model else 0


def _downloaded() -> Iterator[tuple[int, str, Path]]:
    """Yields the size, name and folder of each causal model in the Hugging Face cache. Nothing is fetched."""
    with suppress(CacheNotFound):
        for repo in scan_cache_dir().repos:
            for folder in (revision.snapshot_path for revision in repo.revisions):
                with suppress(OSError, ValueError, SafetensorError):
                    config = json.loads((folder / "config.json").read_bytes())
                    causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.get("model_type"))
                    if causal in (config.get("architectures") or ()) and "quantization_config" not in config:
                        yield sum(map(_parameters, folder.glob("*.safetensors"))), repo.repo_id, folder


def _parameters(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
