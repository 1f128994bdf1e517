"""The table of LMR's training set, as published or as a spreadsheet has saved it again."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rebair_sdk.errors import RebairError
from rebair_sdk.utils.files import existing_file

_COLUMNS = ("target", "h", "m1", "m2", "l1", "l2", "p0", "p1", "p2", "p3", "p4", "p5", "scene")
_CENTRE = re.compile(r"[(\[]?\s*(-?\d+(?:\.\d+)?)[\s,;]+(-?\d+(?:\.\d+)?)\s*[)\]]?")


class Group(NamedTuple):
    line: int
    names: list[str]
    """Of the target, and of its five references."""
    centres: tuple[tuple[int, int], ...]
    scene: str


def read(table: Path) -> Iterator[Group]:
    rows = _rows(existing_file(table, "table"))
    # Above the header there may be a title.
    start = next((n for n, (_, row) in enumerate(rows) if sum(map(bool, row)) >= len(_COLUMNS)), 0)
    order = _order(rows[start][1] if rows else [], table)
    for line, row in rows[start + 1 :]:
        if row == rows[start][1]:
            continue
        cells = [row[index] if index < len(row) else "" for index in order]
        centres = [found for cell in cells[6:12] if (found := _CENTRE.fullmatch(cell))]
        if len(centres) != 6 or not all(cells):
            raise RebairError(
                f"Cannot read line {line} of {table}: it needs six file names, "
                "six centres such as (310, 205), and a scene."
            )
        points = tuple((round(float(c[1])), round(float(c[2]))) for c in centres)
        yield Group(line, cells[:6], points, cells[12])


def _rows(table: Path) -> list[tuple[int, list[str]]]:
    """Each with its line number, without blank ones."""
    content = table.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        lines = content.decode("utf-16" if is_wide else "utf-8-sig").splitlines()
        # By the header, since the centres in every other row have commas of their own.
        header = "".join(line for line in lines[:20] if "scene" in line.lower())
        reader = csv.reader(lines, delimiter=max(",;\t|", key=header.count), skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise RebairError(f"Cannot read {table}: save it as CSV in UTF-8.") from error
    return [(line, row) for line, row in rows if any(row)]


def _order(header: Sequence[str], table: Path) -> Sequence[int]:
    """By name. The authors' loader knows only that of `scene`, so theirs may have others."""
    names = [name.lower() for name in header]
    if all(names.count(name) == 1 for name in _COLUMNS):
        return [names.index(name) for name in _COLUMNS]
    in_place = all(
        name == due or name not in _COLUMNS for name, due in zip(names, _COLUMNS, strict=False)
    )
    if in_place and names[len(_COLUMNS) - 1 :][:1] == ["scene"]:
        return range(len(_COLUMNS))
    raise RebairError(f"Cannot read {table}: its header must name {', '.join(_COLUMNS)}.")
