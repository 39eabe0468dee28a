"""Write a robot in another format, and print what that loses."""

import argparse
from pathlib import Path

from jrbd._cli.printing import recorded_warnings
from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._files.save import check_destination, save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("output", metavar="OUTPUT", type=Path, help="a name that ends in .json, .urdf or .xml (MJCF)")


def run(options: argparse.Namespace) -> None:
    check_destination(options.output)
    robot, findings = load_file(options)
    with recorded_warnings() as losses:
        save(robot, options.output)
    for finding in findings:
        print(f"Warning, in reading {options.file.name}: {finding}")
    for loss in losses:
        print(f"Warning, not held by {options.output.name}: {loss}")
    print(f"Saved {options.output}")
