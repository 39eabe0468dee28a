"""The robot file that commands take."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jrbd._cli.printing import recorded_warnings
from jrbd._files.load import load
from jrbd._model.robot import Robot


def add_file_arguments(parser: argparse.ArgumentParser, default: str | None = None, metavar: str = "FILE") -> None:
    """Adds FILE and how to read it. FILE may be left out if there is a `default` to tell of."""
    about = "a URDF, xacro, MJCF or JSON file" + (f" (default: {default})" if default else "")
    parser.add_argument("file", metavar=metavar, type=Path, nargs="?" if default else None, help=about)
    parser.add_argument("--floating", action="store_true", help="give the root link a free joint")
    parser.add_argument("--no-mimic", dest="mimic", action="store_false", help="ignore <mimic>")
    parser.add_argument("--rotors", action="store_true", help="read Drake's rotor inertias as armature")
    parser.add_argument(
        "--lock", metavar="JOINT[=VALUE]", type=_locked, action="append", help="weld a joint, by default at 0"
    )
    parser.add_argument("--srdf", metavar="FILE", type=Path, help="an SRDF, for disabled pairs and named states")
    parser.add_argument(
        "--mesh-path", metavar="FOLDER", type=Path, action="append", help="where to look for meshes and packages"
    )
    parser.add_argument(
        "--argument",
        "--arg",
        metavar="NAME=VALUE",
        type=_assignment,
        action="append",
        help="for a xacro file. NAME:=VALUE alone does the same",
    )


def with_xacro_flags(words: Sequence[str]) -> list[str]:
    """The command line, with xacro's own way to give an argument turned into `--argument`."""
    return [
        f"--argument={word}" if re.match(r"\w+:=", word) and before not in ("--argument", "--arg") else word
        for before, word in zip(["", *words], words)
    ]


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.removesuffix(":"), value


def _locked(text: str) -> tuple[str, list[float]]:
    joint, equals, values = text.rpartition("=")
    try:
        return (joint, [float(x) for x in values.split(",")]) if equals else (text, [0.0])
    except ValueError:
        raise argparse.ArgumentTypeError(f"{values!r} is not a number") from None


def load_file(options: argparse.Namespace, **more: Any) -> tuple[Robot, list[str]]:
    """The robot, and each thing that loading it warns of."""
    chosen = {name: getattr(options, name) for name in ("floating", "mimic", "rotors", "srdf")}
    chosen |= {"mesh_paths": options.mesh_path, "arguments": dict(options.argument or ())}
    chosen["lock"] = dict(options.lock or ()) | more.pop("lock", {})
    with recorded_warnings() as findings:
        robot = load(options.file, **chosen, **more)
    return robot, findings
