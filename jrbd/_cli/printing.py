"""The sections, tables and warnings that commands print."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence

from jrbd._errors import DataWarning, ModelWarning


def aligned(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    """The lines of a table. None if it has no rows."""
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)] if rows else []


def print_sections(sections: Mapping[str, Sequence[str]]) -> None:
    for title, lines in sections.items():
        print(f"\n{title}", *(lines or ["none"]), sep="\n  ")


@contextlib.contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """A list that, once the block has ended, has a line for each thing that jrbd warned of in it."""
    lines: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lines
    for warning in caught:
        if warning.category is ModelWarning:
            lines += str(warning.message).split("\n  - ")[1:]
        elif warning.category is DataWarning:
            lines.append(str(warning.message))
