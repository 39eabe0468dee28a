"""Chooses a plant's shapes and pairs them, on the host."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._arrays import check_flag, is_traced
from jrbd._building.description import Findings, shape_names
from jrbd._collision.contact_plan import KINDS, POINTS, ContactPlan, Pair, Part, grouped
from jrbd._collision.contacts import bounding_radius
from jrbd._collision.obstacles import Obstacles
from jrbd._errors import Error, unknown_name
from jrbd._geometry.hulls import simplified_hull
from jrbd._geometry.surfaces import solid_size
from jrbd._geometry.terrain import Terrain
from jrbd._geometry.terrain_contact import TERRAIN_POINTS, window_for
from jrbd._kinematics.motion import Mount
from jrbd._model.robot import Robot
from jrbd._model.shapes import ListedPair, Shape
from jrbd._model.tree import IDENTITY, ORIGIN, WORLD
from jrbd._model.visuals import Triangles

_HULL_TOLERANCE = 1e-3


class Choices(NamedTuple):
    """What a user says of a plant's contacts."""

    ground: Any
    obstacles: tuple[Obstacles, ...]
    self_collision: bool
    shapes: Iterable[str] | None
    max_contacts: int | None


class GroundShape(NamedTuple):
    """An MJCF's height field."""

    shape: Shape
    partners: Sequence[int]
    """The robot's shapes that it is tested against."""


class Contacts(NamedTuple):
    plan: ContactPlan
    chosen: list[int]
    """The robot's shapes that are parts. They come first."""
    leaves: dict[str, np.ndarray]
    """The plant's friction and softness."""


def _chosen(robot: Robot, names: Iterable[str] | None) -> list[int]:
    if names is None:
        return list(range(len(robot.shapes)))
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise Error(f"`shapes` is {names!r}, expected a list of names of the robot's shapes.")
    known, names = [shape.name for shape in robot.shapes], list(names)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise Error(unknown_name("shape", name, known))
    return [i for i, name in enumerate(known) if name in names or robot._tree.shape_bodies[i] == WORLD]


def _scene_shapes(choices: Choices, field: GroundShape | None) -> list[Shape]:
    def plain(name: str, kind: str) -> Shape:
        return Shape(name, "", kind, (), ORIGIN, IDENTITY)

    kinds = [each.shape for each in choices.obstacles for _ in range(each.positions.shape[-2])]
    obstacles = [plain(f"obstacle_{i}", kind) for i, kind in enumerate(kinds)]
    if choices.ground is None:
        return obstacles
    kind = "terrain" if isinstance(choices.ground, Terrain) else "plane"
    return [field.shape if field else plain("ground", kind), *obstacles]


def _part(robot: Robot, shape: Shape) -> Part:
    frame = robot.frame_index(shape.frame)
    size = (*(() if shape.shape in ("mesh", "plane") else shape.size), *ORIGIN)[:3]
    mount = Mount(frame, shape.position, shape.rotation)
    return Part(shape.name, shape.shape, int(robot._tree.frame_segments[frame]), mount, size)


def _hull(shape: Shape, findings: Findings) -> Triangles | None:
    try:
        vertices, error = simplified_hull(solid_size(shape))
    except Error:
        findings.add("a mesh that cannot be read (see `mesh_paths`), so it touches nothing", shape.name)
        return None
    if error > _HULL_TOLERANCE:
        findings.add(f"a mesh whose hull is cut to {len(vertices)} vertices, and is over 1 mm too small", shape.name)
    return Triangles(vertices.tobytes(), b"")


def _mixed(shapes: Sequence[Shape], first: int, second: int) -> Pair:
    """The shape of higher priority gives all parameters but the margin. Equals mix theirs."""
    highest = max(shapes[first].priority, shapes[second].priority)
    sources = [i for i in (first, second) if shapes[i].priority == highest]
    condim = max(shapes[i].condim for i in sources)
    power = sum(shapes[i].solimp[4] for i in sources) / len(sources)
    margin = shapes[first].margin + shapes[second].margin
    return Pair(first, second, sources[0], sources[-1], condim, margin, power, 0.0, 0.0)


def _windows(parts: Sequence[Part], terrain: Any) -> tuple[tuple[str, int], ...]:
    if not isinstance(terrain, Terrain):
        return ()
    spacing = 0.05 if is_traced(terrain.spacing) else float(np.min(terrain.spacing))
    radii = collections.defaultdict(float)
    for part in parts:
        if part.kind in TERRAIN_POINTS and part.segment != WORLD:
            radii[part.kind] = max(radii[part.kind], float(bounding_radius(part.kind, np.array(part.size))))
    return tuple((kind, window_for(radius, spacing)) for kind, radius in radii.items())


def _slots(max_contacts: int | None) -> int | None:
    if max_contacts is None:
        return None
    if isinstance(max_contacts, bool) or not isinstance(max_contacts, int | np.integer) or max_contacts < 1:
        raise Error(f"`max_contacts` is {max_contacts!r}, expected a whole number of at least 1.")
    return int(max_contacts)


def _leaves(shapes: Sequence[Shape], listed: Sequence[ListedPair]) -> dict[str, np.ndarray]:
    return {
        "shape_friction": np.reshape([shape.friction for shape in shapes], (-1, 3)),
        "shape_softness": np.reshape([shape.solref + shape.solimp[:4] for shape in shapes], (-1, 6)),
        "pair_friction": np.reshape([pair.friction for pair in listed], (-1, 5)),
        "pair_softness": np.reshape([pair.solref + pair.solimp[:4] for pair in listed], (-1, 6)),
    }


def plan_contacts(
    robot: Robot,
    choices: Choices,
    own_pairs: np.ndarray,
    is_self: np.ndarray,
    findings: Findings,
    field: GroundShape | None = None,
) -> Contacts:
    """The parts of a plant and their pairs.

    Args:
        own_pairs: The pairs of the robot's shapes that may touch.
        is_self: For each of them, whether both are of one kinematic tree.
        field: The ground's parameters, if it is from a file.
    """
    check_flag("self_collision", choices.self_collision)
    chosen = _chosen(robot, choices.shapes)
    place, scene = {shape: i for i, shape in enumerate(chosen)}, _scene_shapes(choices, field)
    shapes = [robot.shapes[i] for i in chosen] + scene
    names = shape_names([("", shape.name) for shape in shapes])
    parts = [_part(robot, robot.shapes[i]) for i in chosen]
    parts += [Part(name, shape.shape) for name, shape in zip(names[len(chosen) :], scene)]

    kept = own_pairs if choices.self_collision else own_pairs[~is_self]
    candidates = [(place[a], place[b]) for a, b in kept.tolist() if a in place and b in place]
    for other in range(len(chosen), len(parts)):
        partners = field.partners if field and other == len(chosen) else chosen
        candidates += [(place[i], other) for i in partners if i in place]

    listed = [pair for pair in robot._tree.pairing.listed if pair.first in place and pair.second in place]
    rows = {frozenset((place[pair.first], place[pair.second])): row for row, pair in enumerate(listed)}
    pairs, unknown = [], collections.Counter()
    for candidate in candidates:
        first, second = sorted(candidate, key=lambda i: KINDS.index(parts[i].kind))
        if parts[first].segment == parts[second].segment:
            continue
        if (parts[first].kind, parts[second].kind) not in POINTS:
            unknown[f"{parts[first].kind} with {parts[second].kind}"] += 1
        elif (row := rows.get(frozenset(candidate))) is None:
            pairs.append(_mixed(shapes, first, second))
        else:
            own, source = listed[row], len(parts) + row
            pairs.append(
                Pair(first, second, source, source, own.condim, own.margin, own.solimp[4], *own.solreffriction)
            )

    for i in sorted({pair.second for pair in pairs if parts[pair.second].kind == "mesh"}):
        parts[i] = parts[i]._replace(hull=_hull(shapes[i], findings))
    pairs = [pair for pair in pairs if parts[pair.second].kind != "mesh" or parts[pair.second].hull]

    findings.add("pairs of shapes that pass through each other", *(f"{kinds} ({n})" for kinds, n in unknown.items()))
    if scene and all(part.segment == WORLD for part in parts):
        findings.add("nothing can touch these, since no shape that moves collides", *names[len(chosen) :])
    if choices.ground is not None and field is None:
        floors = (part.name for part in parts[: len(chosen)] if part.kind == "plane" and part.segment == WORLD)
        findings.add("a plane of the robot's own, which acts as well as `ground`", *floors)
    findings.add("adhesion, not modelled", *(shape.name for shape in shapes if shape.adhesion))
    findings.add("adhesion, not modelled", *(robot.shapes[pair.first].name for pair in listed if pair.adhesion))
    findings.add("a moving surface, not modelled", *(shape.name for shape in shapes if any(shape.surfacevel)))
    groups = grouped(parts, pairs, _slots(choices.max_contacts), robot.nv)
    plan = ContactPlan(tuple(parts), groups, _windows(parts, choices.ground), is_endless=field is None)
    return Contacts(plan, chosen, _leaves(shapes, listed))
