"""A table is shown in the terminal, and written to the home as Markdown, JSON and plots."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import rich.table
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from rich import box

from orchestration.audit.intervals import Share
from orchestration.terminal import one_line, out, show, styled
from splitveil.files import write_private

_MARKUP = re.compile(r"[\\|<&*`\[]|\b_")

Cell = float | Share | str | None
"""A number is a share. None was not given, or not run."""


@dataclass
class Table:
    title: str
    rows: Mapping[str, Sequence[Cell]]
    columns: Sequence[str]
    note: str = ""

    def lines(self) -> list[list[str]]:
        return [
            [
                label,
                *("–" if cell is None else f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells),
            ]
            for label, cells in self.rows.items()
        ]


def show_table(table: Table) -> None:
    drawn = rich.table.Table("", *table.columns, title=styled(table.title, "bold"), box=box.SIMPLE_HEAD, padding=0)
    for column, cells in zip(
        drawn.columns, zip_longest(["", *table.columns], *table.lines(), fillvalue=""), strict=False
    ):
        # A narrow terminal breaks a cell between its words, and never inside one.
        column.min_width = max(map(len, " ".join(cells).split()), default=0)
    for line in table.lines():
        drawn.add_row(*map(styled, line))
    out.print(drawn, crop=False)
    if table.note:
        show(table.note + "\n")


def write_table(table: Table, folder: Path, about: str) -> None:
    write_private(folder / "plot-1.svg", bars(table))
    page = f"# {folder.name}\n\n{about}\n\n{as_markdown(table)}\n![{table.title}](plot-1.svg)\n"
    write_private(folder / "tables.md", page.encode())
    write_private(folder / "tables.json", json.dumps({"about": about, "tables": [asdict(table)]}, indent=1).encode())


def as_markdown(table: Table) -> str:
    def text(cell: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", one_line(cell))

    rows = [["", *table.columns], ["---"] * (len(table.columns) + 1), *table.lines()]
    lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
    return "\n".join([f"## {text(table.title)}", "", *lines, "", text(table.note), ""])


def bars(table: Table) -> bytes:
    """Draws the first three columns, with their intervals."""
    figure = Figure((7.5, 1.6 + 0.5 * len(table.rows)), layout="constrained")
    axes = figure.subplots()
    for number, (name, colour) in enumerate(zip(table.columns, ("0.6", "C0", "C3"), strict=False)):
        cells = {row + 0.27 * (number - 1): cells[number] for row, cells in enumerate(table.rows.values())}
        shares = {at: Share(cell, cell, cell) if isinstance(cell, float) else cell for at, cell in cells.items()}
        if drawn := {at: cell[:3] for at, cell in shares.items() if isinstance(cell, Share)}:
            values, lows, highs = np.array(list(drawn.values())).T
            reach = np.maximum([values - lows, highs - values], 0)
            axes.barh(list(drawn), values, 0.25, xerr=reach, label=name, color=colour, error_kw={"elinewidth": 0.8})
    axes.set_yticks(range(len(table.rows)), list(table.rows))
    axes.invert_yaxis()
    axes.set_title(table.title, fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if axes.containers:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
