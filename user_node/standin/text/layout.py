"""The layout of a text: its line breaks, its columns, and what a listing or a diff puts before each line."""

import re
from collections.abc import Iterator

from user_node.messages.spans import Span, blanked

_LINE_NUMBER = re.compile(r"^(?:[\w./-]++[:-](?=\d))?[ ]*+(?P<number>\d{1,6})(?:\t|→|[ ]?[|│:]|-|[ ]{2}|\r?$)", re.M)
_HUNK = re.compile(r"^@@ -\d[^\n]*+(?:\n[ +\\-][^\n]*+)++", re.MULTILINE)
_DIFF_MARK = re.compile(r"(?<=\n)[+-]")
_REST_OF_LINE = re.compile(r"[ \t]*+\S")
_BREAK = re.compile(r"[ \t\r]*+\n\s*+")


def prefixes(text: str) -> list[Span]:
    """Gives the line numbers of a listing and the marks of a diff, which are no part of any value."""
    marks = (mark for hunk in _HUNK.finditer(text) for mark in _DIFF_MARK.finditer(text, *hunk.span()))
    return sorted({*_line_numbers(text), *(Span(*mark.span()) for mark in marks)})


def margins(text: str) -> list[Span]:
    return [Span(*each.span()) for each in _BREAK.finditer(blanked(text, prefixes(text)))]


def heading_of(text: str, at: int) -> str:
    """Gives what heads a table's column, if this place lies in one."""
    start = text.rfind("\n", 0, at) + 1
    line = text[start : start + 2000].partition("\n")[0]
    mark = max("\t|;,", key=line.count)
    if mark not in line or not start:
        return ""
    rows = re.finditer(rf"^(?:[^\n{mark}]*+\{mark}){{{line.count(mark)}}}[^\n{mark}]*+$", text, re.MULTILINE)
    heading = next((row[0] for row in rows if row.start() < start), line)
    return heading.split(mark)[min(text.count(mark, start, at), line.count(mark))].strip(' "\r')


def _line_numbers(text: str) -> Iterator[Span]:
    """Numbers that count the lines are a listing's, unless a heading above makes them a table's first column."""
    runs: list[list[re.Match[str]]] = []
    for line in _LINE_NUMBER.finditer(text):
        last = runs[-1][-1] if runs else None
        if last and int(line["number"]) == int(last["number"]) + 1 and text.count("\n", last.end(), line.start()) == 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    for run in (each for each in runs if len(each) > 1):
        above = text[max(0, run[0].start() - 400) : run[0].start()].rstrip("\r\n-+| ").rpartition("\n")[2]
        is_table = re.search(r"\w(?:\t| ?\| ?|  )\w", above) and not _LINE_NUMBER.match(above)
        # Numbers with nothing after them are themselves the text.
        if not is_table and any(_REST_OF_LINE.match(text, line.end()) for line in run):
            yield from (Span(*line.span()) for line in run)
