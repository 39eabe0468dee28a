"""Write one of jrbd's functions for a robot as NumPy, PyTorch or C source that needs no jrbd."""

import argparse
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jrbd
from jrbd._boundary import ArrayArgument, array_arguments
from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._compiler.export.export import TARGETS, export
from jrbd._errors import Error, unknown_name
from jrbd._kinematics.targets import Target
from jrbd._model.robot import Robot
from jrbd.spatial._conventions import CONVENTIONS

Parameters = Mapping[str, inspect.Parameter]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("function", metavar="FUNCTION", help="such as forward_dynamics or frame_jacobian")
    parser.add_argument("--target", choices=TARGETS, default="numpy", help="the language (default: numpy)")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--frame", **repeated, help="for a function of a target, or of one frame or several")
    parser.add_argument("--option", metavar="KEY=VALUE", **repeated, help="such as method=rk4")
    parser.add_argument("--with", dest="more", metavar="ARRAY", **repeated, help="also take this, such as f_ext")
    parser.add_argument("--size", metavar="AXIS=N", **repeated, help="one that the robot leaves open, such as steps=10")
    parser.add_argument("--live-parameters", action="store_true", help="take the robot's leaves as arguments")
    parser.add_argument("--convention", choices=CONVENTIONS, help="the layout of q and v (default: the format's own)")
    parser.add_argument("--name", help="of the function in the source (default: FUNCTION)")
    parser.add_argument("--output", "-o", metavar="PATH", type=Path, help="default: the standard output")


def run(options: argparse.Namespace) -> None:
    # The boundary wraps the functions whose annotations give every shape.
    functions = {name: f for name in jrbd.__all__ if hasattr(f := getattr(jrbd, name), "__wrapped__")}
    if options.function not in functions:
        if options.function in jrbd.__all__:
            raise Error(
                f"The command does not offer `{options.function}`, whose arguments a robot's file does not settle. "
                "In Python, `jrbd.export` takes any function that `fuse` can compile."
            )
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
    arrays = array_arguments(fn)
    fixed, sizes = _options(parameters, options.option), _sizes(robot, arrays, options.size)
    if options.frame and not parameters.keys() & {"frame", "frames", "target"}:
        raise Error(f"`{options.function}` takes no frame.")
    if unknown := [name for name in options.more if name not in arrays]:
        raise Error(unknown_name("array", unknown[0], arrays))
    for name, parameter in parameters.items():
        is_required = parameter.default is parameter.empty
        if name == "robot":
            (live if options.live_parameters else fixed)[name] = robot
        elif name in ("frame", "frames", "target") and (options.frame or is_required):
            frame = _frame(options, takes_several=parameter.annotation not in (str, Target))
            if name == "target":
                live[name] = Target(frame, np.zeros(3), np.eye(3))
            else:
                fixed[name] = frame
        elif name in arrays and name not in fixed:
            if parameter.kind is not parameter.KEYWORD_ONLY or name in options.more:
                live[name] = _example(name, arrays[name], sizes)
        elif is_required:
            raise Error(f"The robot does not settle `{name}`, so export `{options.function}` with `jrbd.export`.")
    return fixed, live


def _frame(options: argparse.Namespace, takes_several: bool) -> Any:
    if not options.frame:
        raise Error(f"`{options.function}` needs --frame, one of the frames that `jrbd info` lists.")
    if len(options.frame) > 1 and not takes_several:
        raise Error(f"`{options.function}` takes one frame, but got {len(options.frame)}.")
    return options.frame if len(options.frame) > 1 else options.frame[0]


def _axes(array: ArrayArgument) -> list[str]:
    return [axis.removeprefix("#") for axis in array.axes]


def _sizes(robot: Robot, arrays: dict[str, ArrayArgument], given: list[str]) -> dict[str, int]:
    sizes = robot._sizes() | {"signal": robot.nu}  # Without a policy, a row of `us` is an input.
    free = {axis for array in arrays.values() for axis in _axes(array) if not axis.isdigit()} - sizes.keys()
    for axis, _, text in (size.partition("=") for size in given):
        if axis not in free:
            raise Error(unknown_name("axis", axis, sorted(free)))
        if not text.isdecimal():
            raise Error(f"The size of `{axis}` is {text!r}, expected a whole number.")
        sizes[axis] = int(text)
    return sizes


def _example(name: str, array: ArrayArgument, sizes: dict[str, int]) -> np.ndarray:
    if missing := [axis for axis in _axes(array) if not axis.isdigit() and axis not in sizes]:
        raise Error(f"The robot does not settle the shape of `{name}`. Give it with --size {missing[0]}=N.")
    shape = [sizes[axis] if axis in sizes else int(axis) for axis in _axes(array)]
    return np.zeros(shape, np.int64 if array.is_integer else float)


def _options(parameters: Parameters, given: list[str]) -> dict[str, Any]:
    """Each value is read as the type of its default."""
    defaults = {name: p.default for name, p in parameters.items() if isinstance(p.default, str | int | float)}
    if "method" in parameters:  # A step's default is None, which for a robot stands for this.
        defaults["method"] = "semi_implicit_euler"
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
