"""Measures the GPU kernels, and prints a Markdown table: their speed on a GPU, or how they compile without one."""

import argparse

import jax

from benchmarks.gpu import registers, speed
from benchmarks.gpu.functions import FUNCTIONS
from benchmarks.harness import machine
from benchmarks.harness.subjects import Subject

TABLES = {"speed": speed, "registers": registers}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    several = {"action": "extend", "nargs": "+"}
    parser.add_argument("table", nargs="?", choices=TABLES, default="speed")
    parser.add_argument(
        "--robot", metavar="FILE[:floating]", help="or a built-in name (default: panda, go2)", **several
    )
    parser.add_argument("--function", choices=FUNCTIONS, help="measure these only", **several)
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.add_argument("--batch", type=int, help="(default for speed: from 16 to a million)", **several)
    parser.add_argument("--minutes", type=float, default=8, help="for speed: start nothing after so long (default: 8)")
    parser.add_argument("--peer", choices=("XLA", "frax", "MJX"), help="for speed: compare with these only", **several)
    options = parser.parse_args()
    if options.batch and min(options.batch) < 1:
        parser.error("a batch needs at least one state")

    jax.config.update("jax_enable_x64", options.dtype == "float64")
    jax.config.update("jax_enable_compilation_cache", False)
    if options.table == "registers":
        jax.config.update("jax_platforms", "cpu")
    if obstacle := TABLES[options.table].obstacle():
        print(f"Skipped: {obstacle}.")
        return
    try:
        subjects = [Subject(spec) for spec in options.robot or ("panda", "go2")]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"{TABLES[options.table].run(subjects, options).markdown()}\n\nMeasured on {machine.describe()}.")


if __name__ == "__main__":
    main()
