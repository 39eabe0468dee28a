"""Markdown tables, and their places in a page."""

import dataclasses
import sys
from pathlib import Path

DASH = "–"


@dataclasses.dataclass
class Table:
    """Rows that begin with `labels` columns of text and go on with figures."""

    caption: str
    header: list[str]
    labels: int = 2
    rows: list[list[str]] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    def add(self, *cells: str) -> None:
        """Adds a row, and shows it at once as progress."""
        self.rows.append(list(cells))
        print(*cells, sep="  ", file=sys.stderr, flush=True)

    def dash(self, reason: str) -> str:
        """The cell for a missing figure. The reason goes under the table, once."""
        if reason not in self.notes:
            self.notes.append(reason)
        return DASH

    def markdown(self) -> str:
        rule = ["---" if column < self.labels else "--:" for column in range(len(self.header))]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (self.header, rule, *self.rows))
        notes = "\n".join(f"- {note}" for note in self.notes)
        return "\n\n".join(part for part in (self.caption, grid, notes) if part)


def figure(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def find_markers(text: str, group: str) -> tuple[int, int]:
    """Where a group's table starts and ends in a page."""
    begin, end = f"<!-- begin {group} -->", f"<!-- end {group} -->"
    if not 0 <= text.find(begin) < text.find(end):
        raise ValueError(f"the page has no place for {group!r}: add the lines {begin} and {end}")
    return text.find(begin) + len(begin), text.find(end)


def replace(page: Path, group: str, table: str) -> None:
    text = page.read_text(encoding="utf-8")
    start, stop = find_markers(text, group)
    page.write_text(f"{text[:start]}\n{table}\n{text[stop:]}", encoding="utf-8")
