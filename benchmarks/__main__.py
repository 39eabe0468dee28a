"""Measures jrbd beside Pinocchio, MuJoCo, MJX and frax, and prints Markdown tables."""

import argparse
import importlib
from pathlib import Path

from benchmarks.groups import GROUPS
from benchmarks.harness import machine, tables

PEERS = ("Pinocchio", "CasADi", "MuJoCo", "MJX", "frax")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", metavar="GROUP", nargs="*", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument(
        "--robot",
        metavar="FILE[:floating]",
        action="extend",
        nargs="+",
        help="a URDF or MJCF file, or a built-in robot's name (default: cartpole, panda and go2)",
    )
    parser.add_argument("--peer", action="extend", nargs="+", choices=PEERS, help="compare with these only")
    parser.add_argument("--update", metavar="PAGE", type=Path, help="also replace each group's table in this page")
    options = parser.parse_args()
    groups = options.groups or GROUPS
    if unknown := [group for group in groups if group not in GROUPS]:
        parser.error(f"unknown group {unknown[0]!r}: expected one of {', '.join(GROUPS)}")

    # Threads inherit the affinity of the one that starts them, so this comes before NumPy and JAX are imported.
    machine.pin_to(machine.CORES[-1:])
    machine.reuse_freed_memory()
    machine.configure_jax()
    from benchmarks.harness.subjects import BUILT_IN, Subject

    try:
        subjects = [Subject(spec) for spec in options.robot or BUILT_IN]
        for group in groups if options.update else ():
            tables.find_markers(options.update.read_text(encoding="utf-8"), group)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    for group in groups:
        table = importlib.import_module(f"benchmarks.groups.{group}").run(subjects, options.peer or PEERS)
        text = f"{table.markdown()}\n\nMeasured on {machine.describe()}."
        print(f"## {group}\n\n{text}\n", flush=True)
        if options.update:
            tables.replace(options.update, group, text)


if __name__ == "__main__":
    main()
