"""Show a robot in the browser, with joint sliders and a handle that drags it by inverse kinematics."""

import argparse
import warnings

from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._errors import ModelError, ModelWarning
from jrbd._files.height_fields import load_terrains
from jrbd._geometry.terrain import Terrain
from jrbd._viewer.handle import chosen_frame
from jrbd._viewer.viewer import Viewer
from jrbd.robots import panda


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, default="the built-in Panda")
    parser.add_argument("--frame", help="the frame to drag (default: the tool, or the end of the longest limb)")
    parser.add_argument("--shapes", action="store_true", help="show the collision shapes, in red where they touch")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8080, help="the first port to try (default: %(default)s)")


def run(options: argparse.Namespace) -> None:
    robot, findings = (panda(), []) if options.file is None else load_file(options)
    frame = chosen_frame(robot, options.frame)
    with Viewer(options.host, options.port) as viewer:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            figure = viewer.add_robot(robot)
            if options.shapes:
                viewer.show_shapes(figure)
        findings += [str(warning.message) for warning in caught if warning.category is ModelWarning]
        for terrain in _terrains(options):
            if isinstance(terrain, Terrain):
                viewer.add_terrain(terrain)
            else:
                findings.append(f"terrain is not drawn. {terrain}")
        viewer.add_controls(figure, frame)
        for finding in findings:
            print(f"Warning: {finding}")
        print(f"Showing {robot.name} at {viewer.url}  (Ctrl+C ends it)", flush=True)
        viewer.wait()


def _terrains(options: argparse.Namespace) -> list[Terrain | str]:
    """Each of the file's terrains, or why it cannot be drawn."""
    if options.file is None or options.file.suffix.lower() in (".json", ".xacro"):
        return []
    try:
        return list(load_terrains(options.file, options.mesh_path).values())
    except ModelError as error:
        return [str(error)]
