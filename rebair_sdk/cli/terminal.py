"""Printing. Nothing is read as markup, since file names can contain anything."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(*lines: str) -> None:
    """In one write, so that other processes' lines do not come between."""
    console().print("\n".join(map(_printable, lines)), soft_wrap=True)


def complain(text: str) -> None:
    console(stderr=True).print(_printable(text), soft_wrap=True)


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int = 99
) -> None:
    columns = (
        Column(header, justify="right" if index >= numbers_from else "left", overflow="fold")
        for index, header in enumerate(headers)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_printable, row))
    console().print(table)


def progress_bar(shown: bool = True) -> Progress:
    """Shown only on a terminal."""
    screen = console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=screen,
        transient=True,
        disable=not (shown and screen.is_terminal),
    )
