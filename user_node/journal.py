"""An owner-only file of JSON lines, each with its format version and time."""

import json
import re
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from splitveil.files import check_format, touch_private

_FORMAT = re.compile(rb'"format":\s*(\d+)')


class Journal:
    """No file is made until there is a line for it."""

    def __init__(self, path: Path, version: int) -> None:
        self.path, self._version = path, version
        self._lock = threading.Lock()
        if path.exists():
            with path.open("rb") as lines:
                versions = [int(found[1]) for line in lines if (found := _FORMAT.search(line))]
            check_format(path, max(versions, default=version), version)

    def append(self, fields: Mapping[str, Any]) -> None:
        line = {"format": self._version, "time": datetime.now(UTC).isoformat(timespec="seconds"), **fields}
        with self._lock, touch_private(self.path).open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            # A line that a full disk cut short must not swallow the next.
            mended = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(mended + json.dumps(line).encode() + b"\n")
