"""Draws the README's chart from the dynamics table in docs/benchmarks.md: `python -m benchmarks.chart`."""

from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.harness.tables import DASH, find_markers

DOCS = Path(__file__).parents[1] / "docs"


def forward_dynamics(page: str) -> dict[str, dict[str, float]]:
    """Nanoseconds per state, by robot and library."""
    lines = page[slice(*find_markers(page, "dynamics"))].splitlines()
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|"))
    return {
        robot: {
            name: float(cell.split()[0].replace(",", ""))
            for name, cell in zip(header[2:], cells)
            if cell not in ("", DASH) and name != "float32"
        }
        for robot, function, *cells in rows
        if function == "`forward_dynamics`"
    }


def main() -> None:
    times = forward_dynamics((DOCS / "benchmarks.md").read_text(encoding="utf-8"))
    figure, axes = plt.subplots(1, len(times), figsize=(3.3 * len(times), 2.3), squeeze=False, layout="constrained")
    for axis, (robot, libraries) in zip(axes[0], times.items()):
        rates = [1e6 / time for time in libraries.values()]
        bars = axis.barh(list(libraries), rates, color=["#1f6feb" if x == "jrbd" else "#9aa4af" for x in libraries])
        axis.bar_label(bars, fmt="{:,.0f}", padding=3)
        axis.set(title=robot, xticks=[], xlim=(0, 1.25 * max(rates)))
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Forward dynamics: thousands of states a second, on one core in float64")
    figure.savefig(DOCS / "images/speed.png", dpi=120)


if __name__ == "__main__":
    main()
