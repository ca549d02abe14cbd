"""Fetching the client's weights into files whose names and sizes are ours to decide."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from splitveil.errors import Fault
from splitveil.files import private_folder, touch_private
from splitveil.progress import Progress
from splitveil.v1.provider_pb2 import DescribeReply, ShareReply
from user_node.remote.connection import Connection

MIB = 1 << 20
MOST_ENCODERS = 64
LEAST_CHARGE = 4096  # bytes for each reply, so that a stream of empty ones ends too
FILES = {
    ShareReply.PART_CONFIG: "config.json",
    ShareReply.PART_TOKENIZER: "tokenizer.json",
    ShareReply.PART_CHAT: "chat.json",
    ShareReply.PART_WEIGHTS: "weights.safetensors",
    ShareReply.PART_TAIL: "tail.safetensors",
    ShareReply.PART_ENCODERS: "encoders.safetensors",
}


def download_weights(remote: Connection, downloads: Path, progress: Progress) -> Path:
    """Gives the folder of the client's weights, and fetches them if they are missing.

    A download that fails leaves nothing behind.
    """
    model_info = remote.model_info
    folder = downloads / f"{model_info.model[:16]}-{model_info.split}-{model_info.tail}-{model_info.share_version:x}"
    if not all((folder / name).exists() for name in FILES.values()):
        with tempfile.TemporaryDirectory(dir=private_folder(downloads), prefix=".") as draft:
            _download(remote, Path(draft), progress)
            for name in FILES.values():
                (Path(draft) / name).replace(private_folder(folder) / name)
    return folder


def _download(remote: Connection, folder: Path, progress: Progress) -> None:
    expected = remote.model_info.shared_parameters * (4 if remote.model_info.dtype == "float32" else 2)
    room = int(0.9 * min(shutil.disk_usage(folder).free, psutil.virtual_memory().total))
    if expected > room:
        raise Fault(f"{remote.name} would send {expected // MIB} MiB, and this machine has room for {room // MIB}")
    allowed, fetched = _allowances(remote.model_info), 0
    with ExitStack() as opened:
        files = {part: opened.enter_context(touch_private(folder / name).open("wb")) for part, name in FILES.items()}
        for reply in remote.share():
            if reply.part not in files:
                raise Fault(f"{remote.name} sent a part that this splitveil does not know")
            data = reply.data
            allowed[reply.part] -= max(len(data), LEAST_CHARGE)
            room -= len(data)
            if allowed[reply.part] < 0 or room < 0:
                raise Fault(f"{remote.name} sent more of {FILES[reply.part]} than its model or this machine can hold")
            files[reply.part].write(data)
            fetched += len(data) if reply.part in (ShareReply.PART_WEIGHTS, ShareReply.PART_TAIL) else 0
            progress("Fetching the client's layers", min(fetched, expected), expected)


def _allowances(model_info: DescribeReply) -> dict[ShareReply.Part.ValueType, int]:
    # Some weights stay in float32 whatever the dtype, and some families keep tables beside their parameters.
    weights, tables = 4 * model_info.shared_parameters, 64 * MIB
    return {
        ShareReply.PART_CONFIG: MIB,
        ShareReply.PART_CHAT: MIB,
        ShareReply.PART_TOKENIZER: 64 * MIB,
        ShareReply.PART_WEIGHTS: weights + tables,
        ShareReply.PART_TAIL: weights + tables,
        ShareReply.PART_ENCODERS: MOST_ENCODERS * weights + MIB,
    }
