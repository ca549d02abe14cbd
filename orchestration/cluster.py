"""This module runs work on a Ray cluster, whose workers need splitveil installed but no folder in common with us."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from splitveil.errors import BadInput, Fault, SplitveilError, first_line
from splitveil.files import write_private

Result = TypeVar("Result")


class Cargo(NamedTuple):
    """This says where a worker has put the files that came with its work. It may keep its own in `folder` too."""

    folder: Path
    places: dict[str, Path]

    def find(self, source: str) -> str:
        """A name that was no file or folder, such as that of a hub's model, stays as it is."""
        return str(self.folder / self.places[source]) if source in self.places else source


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import ray
        except ImportError:
            raise BadInput("--ray needs the optional extra: pip install 'splitveil[ray]'") from None
        self._ray: Any = ray
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise Fault(f"cannot reach a Ray cluster at {address}: {first_line(error)}") from None

    def close(self) -> None:
        self._ray.shutdown()

    def results(
        self, work: Callable[..., Result], arguments: Sequence[tuple[Any, ...]], sources: Sequence[str], device: str
    ) -> Iterator[tuple[int, Result | SplitveilError]]:
        """Calls `work` with a `Cargo` of `sources` and each of the arguments, and yields the results as they come."""
        ray, carried = self._ray, self._ray.put(_packed(sources))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        # The order of a sum depends on the number of threads, so a worker gets as many as a local run would.
        threads = torch.get_num_threads()
        cores = min(threads, max(node.get("CPU", 0) for node in nodes))
        gpus = int(device != "cpu" and any(node.get("GPU") for node in nodes))
        remote = ray.remote(_work).options(num_cpus=cores, num_gpus=gpus)
        running = {remote.remote(work, each, carried, threads): index for index, each in enumerate(arguments)}
        while running:
            (done,), _ = ray.wait(list(running))
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                result = cause if isinstance(cause, SplitveilError) else Fault(f"it failed on Ray: {first_line(cause)}")
            yield running.pop(done), result


class _Packed(NamedTuple):
    places: dict[str, Path]
    files: dict[Path, bytes]


def _packed(sources: Sequence[str]) -> _Packed:
    """Each file or folder keeps its name, in a folder that is named after its contents."""
    packed = _Packed({}, {})
    for source, path in ((source, Path(source)) for source in sources if Path(source).exists()):
        members = [each for each in sorted(path.iterdir()) if each.is_file()] if path.is_dir() else [path]
        files, digest = {each.relative_to(path.parent): each.read_bytes() for each in members}, hashlib.sha256()
        for data in files.values():
            digest.update(data)
        packed.places[source] = (folder := Path(digest.hexdigest()[:16])) / path.name
        packed.files.update({folder / name: data for name, data in files.items()})
    return packed


def _work(work: Callable[..., Result], arguments: tuple[Any, ...], packed: _Packed, threads: int) -> Result:
    torch.set_num_threads(threads)
    folder = Path(_scratch().name)
    for name, data in packed.files.items():
        if not (folder / name).exists():
            write_private(folder / name, data)
    return work(Cargo(folder, packed.places), *arguments)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="splitveil-")
