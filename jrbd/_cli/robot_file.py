"""The robot file that commands take."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from jrbd._errors import ModelWarning
from jrbd._files.load import load
from jrbd._model.robot import Robot


def add_file_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Adds FILE and how to read it. FILE may be left out if there is a `default` to tell of."""
    about = "a URDF or MJCF file" + (f" (default: {default})" if default else "")
    parser.add_argument("file", metavar="FILE", type=Path, nargs="?" if default else None, help=about)
    parser.add_argument("--floating", action="store_true", help="give the root link a free joint")
    parser.add_argument("--no-mimic", dest="mimic", action="store_false", help="ignore <mimic>")
    parser.add_argument("--rotors", action="store_true", help="read Drake's rotor inertias as armature")
    parser.add_argument("--srdf", metavar="FILE", type=Path, help="an SRDF, for disabled pairs and named states")


def load_file(options: argparse.Namespace, **more: Any) -> tuple[Robot, list[str]]:
    """The robot, and each thing that loading it warns of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        chosen = {name: getattr(options, name) for name in ("floating", "mimic", "rotors", "srdf")}
        robot = load(options.file, **chosen, **more)
    messages = [str(warning.message) for warning in caught if warning.category is ModelWarning]
    return robot, [finding for message in messages for finding in message.split("\n  - ")[1:]]
