"""Stands any floating robot on level ground, on the host."""

# The NumPy front end is annotated with JAX's arrays.
# pyright: reportArgumentType=false, reportReturnType=false

import dataclasses
from typing import NamedTuple

import numpy as np

import jrbd
import jrbd.numpy as jn
from jrbd._geometry.surfaces import shape_surface
from jrbd._model.home import floating_trees, home, raised
from jrbd._model.shapes import Pairing, Shape
from jrbd._model.tree import IDENTITY

# These are shares of the robot's height.
_LAYERS = (0.005, 0.02)
"""What is less than this above the lowest point may be a foot."""
_NARROWEST = 0.02
_STAND_IN = 0.09
"""Half the side of a square sole."""

_CORNERS = np.array([[1.0, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0]])
_MOST_POINTS = 32


class Stance(NamedTuple):
    robot: jrbd.Robot
    """Its only shapes are small spheres, where its feet meet the ground."""
    q: np.ndarray
    """Its feet are at height zero, and its centre of mass is over their middle."""
    height: float
    """Of the centre of mass."""
    margin: float
    """From the middle of the feet to the nearest edge of what they span."""
    has_stand_ins: bool


class _Ball(NamedTuple):
    body: str
    centre: np.ndarray
    """In the world."""
    radius: float


def stance(robot: jrbd.Robot) -> Stance:
    """The robot has one free joint on the world. Whatever is lowest in its home pose is a foot."""
    ((root, bodies),) = floating_trees(robot).items()
    q = home(robot)
    poses = jn.kinematics(robot, q)
    balls = [ball for body in sorted(bodies) for ball in _outline(robot, poses, body)]
    size = max(float(np.ptp([ball.centre for ball in balls], axis=0).max()), 1e-3)
    # A thick layer finds the feet of a robot that is not level, but may take in an ankle or a chassis too.
    layers = [_corners(_lowest(balls, share * size)) for share in _LAYERS]
    wide = [feet for feet in layers if _margin(feet, jn.com(robot, q).position) >= _NARROWEST * size]
    feet = wide[0] if wide else layers[-1]
    has_stand_ins = _margin(feet) < _NARROWEST * size
    if has_stand_ins:
        feet = _corners([foot._replace(centre=foot.centre + _STAND_IN * size * x) for foot in feet for x in _CORNERS])
    robot = _with_feet(robot, poses, feet)
    q = _balanced(robot, q, size)
    feet = _feet(robot, q)
    q = raised(robot, q, root, -min(foot.centre[2] - foot.radius for foot in feet))
    return Stance(robot, q, max(float(jn.com(robot, q).position[2]), 0.1 * size), _margin(feet), has_stand_ins)


def _outline(robot: jrbd.Robot, poses: jrbd.Kinematics, body: int) -> list[_Ball]:
    """A body's spheres and the vertices of its other shapes. If it has none that can be read, its frames."""
    name, balls = robot.body_names[body], []
    for shape in (shape for shape, own in zip(robot.shapes, robot._tree.shape_bodies) if own == body):
        try:
            vertices = np.zeros((1, 3)) if shape.shape == "sphere" else shape_surface(shape).vertices
        except jrbd.Error:
            continue
        transform = np.asarray(poses.world_transform(shape.frame))
        points = (vertices @ np.reshape(shape.rotation, (3, 3)).T + shape.position) @ transform[:3, :3].T
        radius = shape.size[0] if shape.shape == "sphere" else 0.0
        balls += [_Ball(name, point, radius) for point in points + transform[:3, 3]]
    if balls:
        return balls
    transform = np.asarray(poses.world_transform(name))
    offsets = [frame.position for frame in robot._tree.frames if frame.body == body]
    return [_Ball(name, transform[:3, :3] @ offset + transform[:3, 3], 0.0) for offset in offsets]


def _lowest(balls: list[_Ball], thickness: float) -> list[_Ball]:
    heights = np.array([ball.centre[2] - ball.radius for ball in balls])
    return [ball for ball, height in zip(balls, heights) if height <= heights.min() + thickness]


def _corners(balls: list[_Ball]) -> list[_Ball]:
    """Of each body, the balls that lie furthest along the four diagonals; or of all, if that makes too many."""

    def furthest(some: list[_Ball]) -> list[_Ball]:
        centres = np.array([ball.centre for ball in some])
        # Height breaks ties, so that a box stands on its lowest corners.
        return [some[i] for i in np.unique((centres @ (_CORNERS - (0, 0, 4)).T).argmax(0))]

    bodies = dict.fromkeys(ball.body for ball in balls)
    kept = [ball for body in bodies for ball in furthest([ball for ball in balls if ball.body == body])]
    return kept if len(kept) <= _MOST_POINTS else furthest(kept)


def _margin(feet: list[_Ball], point: np.ndarray | None = None) -> float:
    """How far inside what the feet span a point is, seen from above. By default it is their middle."""
    centres = np.array([foot.centre for foot in feet])
    offsets = centres - (centres.mean(0) if point is None else point)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return float((offsets[:, :2] @ [np.cos(angles), np.sin(angles)]).max(0).min())


def _with_feet(robot: jrbd.Robot, poses: jrbd.Kinematics, feet: list[_Ball]) -> jrbd.Robot:
    shapes = []
    for k, (body, centre, radius) in enumerate(feet):
        transform = np.asarray(poses.world_transform(body))
        position = (centre - transform[:3, 3]) @ transform[:3, :3]
        shapes.append(Shape(f"foot_{k}", body, "sphere", (radius,), tuple(position.tolist()), IDENTITY))
    return dataclasses.replace(robot, _tree=dataclasses.replace(robot._tree, shapes=tuple(shapes), pairing=Pairing()))


def _feet(robot: jrbd.Robot, q: np.ndarray) -> list[_Ball]:
    poses, feet = jn.kinematics(robot, q), []
    for shape in robot.shapes:
        transform = np.asarray(poses.world_transform(shape.frame))
        feet.append(_Ball(shape.frame, transform[:3, :3] @ shape.position + transform[:3, 3], shape.size[0]))
    return feet


def _balanced(robot: jrbd.Robot, start: np.ndarray, size: float) -> np.ndarray:
    """A pose near `start` with the feet level and the centre of mass over their middle. Only driven joints move."""
    from scipy.optimize import least_squares  # Slow to import.

    driven = np.eye(robot.nv)[robot.actuated_indices]
    room = np.minimum(0.2 * (robot.upper - robot.lower), 0.3)  # To move in, short of each limit.

    def posed(offsets: np.ndarray) -> np.ndarray:
        return jn.integrate(robot, start, offsets @ driven)

    def residual(offsets: np.ndarray) -> np.ndarray:
        q = posed(offsets)
        feet = _feet(robot, q)
        lowest = np.array([foot.centre - (0, 0, foot.radius) for foot in feet])
        middle = lowest.mean(0)
        lean, tilt = jn.com(robot, q).position[:2] - middle[:2], lowest[:, 2] - middle[2]
        near_limits = q - np.clip(q, robot.lower + room, robot.upper - room)
        return np.concatenate([lean / size, 10 * tilt / size, near_limits, 0.03 * offsets])

    return np.clip(posed(least_squares(residual, np.zeros(robot.nu), max_nfev=30).x), robot.lower, robot.upper)
