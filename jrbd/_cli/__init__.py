"""The `jrbd` command. Each subcommand is a module with `add_arguments` and `run`, and its docstring is its help."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from jrbd._cli import convert, demo, export, identify, info, view
from jrbd._cli.robot_file import with_xacro_flags
from jrbd._errors import Error

_COMMANDS = {"convert": convert, "demo": demo, "export": export, "identify": identify, "info": info, "view": view}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns the exit status."""
    parser = argparse.ArgumentParser(prog="jrbd", description="Rigid-body dynamics in JAX, on compiled kernels.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(with_xacro_flags(sys.argv[1:] if arguments is None else arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A robot's names need not fit the terminal's encoding.
    try:
        _COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (Error, OSError, ImportError) as error:
        cause = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
        print("jrbd: error:", *cause.splitlines(), file=sys.stderr)
        return 1
    return 0
