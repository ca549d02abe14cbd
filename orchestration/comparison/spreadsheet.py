"""This module writes rows as CSV that a spreadsheet opens as it was meant."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from orchestration.comparison.results import Row

# Where the list separator is a semicolon, a spreadsheet begins a cell after one even inside our quotes.
_INNER_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=[\s\"]*[-+=@＝＋－＠])")
_OURS = ("version",)


def as_csv(rows: Sequence[Row]) -> bytes:
    """Each setting also has a column of its own. The byte order mark tells Excel that the file is UTF-8."""
    names = list(dict.fromkeys(name for row in rows for name in row.settings))
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, [*Row.model_fields, *(f"set.{name}" for name in names)]))
    for row in rows:
        fields = dict(row) | {"settings": " ".join(f"{name}={value}" for name, value in row.settings.items())}
        cells = [value if name in _OURS else _cell(value) for name, value in fields.items()]
        writer.writerow(cells + [_cell(row.settings.get(name)) for name in names])
    return buffer.getvalue().encode("utf-8-sig", errors="backslashreplace")


def _cell(value: Any) -> Any:
    """Text that begins with no letter may be taken for a formula, a number or a date, unless an apostrophe leads it."""
    if isinstance(value, float):
        return float(f"{value:.6g}")
    if value is None or isinstance(value, int):
        return value
    text = value if isinstance(value, str) else json.dumps(value)
    return _INNER_FORMULA.sub("'", f"'{text}" if text and not text[0].isalpha() else text)
