"""Write one of jrbd's functions for a robot as NumPy, PyTorch or C source that needs no jrbd."""

import argparse
import inspect
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jrbd
from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._compiler.export.export import TARGETS, export
from jrbd._errors import Error, unknown_name
from jrbd._kinematics.targets import Target
from jrbd._model.robot import Robot
from jrbd.spatial._conventions import CONVENTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("function", metavar="FUNCTION", help="such as forward_dynamics or frame_jacobian")
    parser.add_argument("--target", choices=TARGETS, default="numpy", help="the language (default: numpy)")
    parser.add_argument("--frame", help="for a function of a frame or of a target")
    parser.add_argument("--option", metavar="KEY=VALUE", action="append", default=[], help="such as method=rk4")
    parser.add_argument("--live-parameters", action="store_true", help="take the robot's leaves as arguments")
    parser.add_argument("--convention", choices=CONVENTIONS, help="the layout of q and v (default: the format's own)")
    parser.add_argument("--name", help="of the function in the source (default: FUNCTION)")
    parser.add_argument("--output", "-o", metavar="PATH", type=Path, help="default: the standard output")


def run(options: argparse.Namespace) -> None:
    # Host functions do not pass through the boundary, which wraps all others.
    functions = {name: f for name in jrbd.__all__ if hasattr(f := getattr(jrbd, name), "__wrapped__")}
    if options.function not in functions:
        raise Error(unknown_name("function to export", options.function, functions))
    fn, (robot, findings) = functions[options.function], load_file(options, convention=options.convention)
    for finding in findings:
        print(f"jrbd: warning: {finding}", file=sys.stderr)
    fixed, live = _arguments(fn, robot, options)

    def bound(*values: Any) -> Any:
        return fn(**fixed, **dict(zip(live, values)))

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in live]
    bound.__name__, bound.__signature__ = options.function, inspect.Signature(parameters)  # pyright: ignore[reportFunctionMemberAccess]
    source = export(bound, *live.values(), target=options.target, name=options.name).source
    if options.output:
        options.output.write_text(source, encoding="ascii")
    else:
        sys.stdout.write(source)


def _arguments(fn: Callable[..., Any], robot: Robot, options: argparse.Namespace) -> tuple[dict, dict]:
    """The arguments that are folded in, and examples of those that stay live."""
    parameters, live = inspect.signature(fn).parameters, {}
    fixed = _options(parameters, options.option)
    if options.frame is not None and not parameters.keys() & {"frame", "frames", "target", "targets"}:
        raise Error(f"`{options.function}` takes no frame.")
    for name, parameter in parameters.items():
        is_required = parameter.default is parameter.empty
        if parameter.kind is parameter.KEYWORD_ONLY:
            continue
        if name == "robot":
            (live if options.live_parameters else fixed)[name] = robot
        elif name in ("frame", "frames", "target", "targets"):
            if options.frame is None and is_required:
                raise Error(f"`{options.function}` needs --frame, one of the frames that `jrbd info` lists.")
            if name.startswith("frame"):
                fixed[name] = options.frame
            else:
                live[name] = Target(options.frame, np.zeros(3), np.eye(3))
        elif (shape := _shape(parameter.annotation, robot._sizes())) is not None:
            live[name] = np.zeros(shape)
        elif is_required:
            raise Error(f"The robot does not settle `{name}`, so export `{options.function}` with `jrbd.export`.")
    return fixed, live


def _shape(annotation: Any, sizes: dict[str, int]) -> tuple[int, ...] | None:
    """The shape of an array that the robot's sizes fix."""
    for option in (annotation, *typing.get_args(annotation)):
        axes = getattr(option, "dim_str", "?").replace("#", "").split()
        if all(axis.isdigit() or axis in sizes for axis in axes):
            return tuple(sizes[axis] if axis in sizes else int(axis) for axis in axes)
    return None


def _options(parameters: Any, given: list[str]) -> dict[str, Any]:
    """Each value is read as the type of its default."""
    defaults = {name: p.default for name, p in parameters.items() if isinstance(p.default, str | int | float)}
    values = {}
    for key, _, text in (option.partition("=") for option in given):
        if key not in defaults:
            raise Error(unknown_name("option", key, defaults))
        kind = type(defaults[key])
        try:
            values[key] = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise Error(f"The option `{key}` is {text!r}, expected a value like {defaults[key]}.") from None
    return values
