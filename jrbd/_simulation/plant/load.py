"""Loads a plant as an MJCF describes it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from jrbd._collision.obstacles import Obstacles
from jrbd._constraints.contact_rows import ContactLaw
from jrbd._errors import Error
from jrbd._files.height_fields import load_terrains
from jrbd._files.load import Reading, read
from jrbd._files.mjcf.compile import mujoco_module
from jrbd._files.mjcf.shapes import with_contact_of
from jrbd._geometry.terrain import Terrain
from jrbd._model.lengths import Length, moment_arms
from jrbd._model.shapes import Shape
from jrbd._model.tree import IDENTITY, ORIGIN
from jrbd._simulation.plant import mjcf_forces as forces
from jrbd._simulation.plant.fields import RowMobility, fields_of, fields_of_robot, require_moving
from jrbd._simulation.plant.mjcf_constraints import read_equalities, read_limits, read_rubbing
from jrbd._simulation.plant.mjcf_model import MjcfModel, floats, word
from jrbd._simulation.plant.mobility import Mobility, mobility_at
from jrbd._simulation.plant.parts import Choices, Contacts, GroundShape, plan_contacts
from jrbd._simulation.plant.plant import Plant, checked_ground, checked_obstacles, plant_of
from jrbd._simulation.plant.setup import PlantMethod, Setup

_METHODS: dict[str, PlantMethod] = {"euler": "semi_implicit_euler", "implicitfast": "implicitfast", "rk4": "rk4"}
_HARMLESS_FLAGS = ("energy", "fwdinv", "invdiscrete")


def load_plant(
    source: Any,
    *,
    self_collision: bool = True,
    shapes: Iterable[str] | None = None,
    ground: ArrayLike | Terrain | None = None,
    obstacles: Obstacles | Sequence[Obstacles] | None = None,
    max_contacts: int | None = None,
    **load_options: Any,
) -> Plant:
    """The plant that an MJCF describes. Its `u` is `ctrl`, and its `x` is `qpos`, `qvel`, then `act`. Host only.

    Whatever the file has that a plant does not model is named in one `ModelWarning`. A URDF gives `Plant(load(...))`.

    Args:
        source: A path, XML text or a `mujoco.MjModel`.
        self_collision, shapes, max_contacts: As in `Plant`.
        ground, obstacles: As in `Plant`. They are added to what the file has.
        load_options: Those of `load`.
    """
    if "servo" in load_options:
        raise Error("`load_plant` takes its actuators from the file. For servos, use `Plant(load(...), servo=...)`.")
    choices = Choices(checked_ground(ground), checked_obstacles(obstacles), self_collision, shapes, max_contacts)
    reading = read(source, **load_options)
    findings = reading.description.findings
    if reading.model is None:
        fields = fields_of_robot(reading.robot, choices, None, findings)
    else:
        fields = _fields_of_mjcf(source, reading, choices, load_options)
    findings.warn(reading.label)
    return plant_of(fields)


def _mobility(mjcf: MjcfModel, is_altered: bool) -> Mobility:
    """MuJoCo's own, unless the robot has other joints than the model."""
    model = mjcf.model
    if not is_altered:
        return Mobility(model.dof_invweight0, model.body_invweight0, model.tendon_invweight0)
    lengths = [mjcf.tendon_length(t) or Length() for t in range(model.ntendon)]
    return mobility_at(mjcf.robot, mjcf.frames, model.body_ipos, moment_arms(lengths, np.zeros(mjcf.robot.nv)))


def _height_field(
    mjcf: MjcfModel, geoms: list[int], source: Any, mesh_paths: Any
) -> tuple[Terrain, GroundShape] | None:
    """The first that makes a terrain."""
    model, found = mjcf.model, None
    fields = [g for g in range(model.ngeom) if word("mjtGeom", model.geom_type[g]) == "hfield"]
    if not any(model.geom_contype[fields] | model.geom_conaffinity[fields]):
        return None
    for g, (name, terrain) in zip(fields, load_terrains(source, mesh_paths).items()):
        meets = (
            model.geom_contype[geoms] & model.geom_conaffinity[g]
            | model.geom_conaffinity[geoms] & model.geom_contype[g]
        )
        if not meets.any():
            continue
        if found or isinstance(terrain, str):
            mjcf.findings.add("a height field that is rotated, moves or is not the first, not modelled", name)
            continue
        shape = with_contact_of(Shape(name, "", "terrain", (), ORIGIN, IDENTITY), model, g)
        found = terrain, GroundShape(shape, np.flatnonzero(meets).tolist())
    return found


def _contacts(mjcf: MjcfModel, geoms: list[int], choices: Choices, field: GroundShape | None) -> Contacts:
    pairs = mjcf.robot.collision_pairs[: None if mjcf.is_on("CONSTRAINT", "CONTACT") else 0]
    first, second = mjcf.model.body_rootid[mjcf.model.geom_bodyid[geoms]][pairs].T
    return plan_contacts(mjcf.robot, choices, pairs, first == second, mjcf.findings, field)


def _keyframes(mjcf: MjcfModel) -> tuple[Any, ...]:
    model, dofs = mjcf.model, mjcf.model_dofs()
    keyframes = []
    for k, (name, q) in enumerate(mjcf.robot._tree.keyframes):
        # Those of an SRDF come after the model's, and have only positions.
        v, act, u = (
            x[k] if k < len(x) else np.zeros(x.shape[1]) for x in (model.key_qvel, model.key_act, model.key_ctrl)
        )
        keyframes.append((name, floats([*q, *np.append(v, 0)[dofs], *act]), floats(u)))
    return tuple(keyframes)


def _note_options(mjcf: MjcfModel) -> None:
    options, flags = mjcf.model.opt, mujoco_module().mjtEnableBit.__members__
    enabled = [
        name[7:].lower() for name, bit in flags.items() if name.startswith("mjENBL") and options.enableflags & int(bit)
    ]
    mjcf.findings.add("flags, ignored", *(flag for flag in enabled if flag not in _HARMLESS_FLAGS))
    if options.noslip_iterations:
        mjcf.findings.add("options, ignored", "noslip_iterations")
    if word("mjtSolMix", options.solmix) != "average":
        mjcf.findings.add("options, ignored", "solmix")
    if (integrator := word("mjtIntegrator", options.integrator)) not in _METHODS:
        mjcf.findings.add("an integrator that 'implicitfast' stands in for", integrator)


def _fields_of_mjcf(source: Any, reading: Reading, choices: Choices, load_options: dict[str, Any]) -> dict[str, Any]:
    robot, model, geoms = reading.robot, reading.model, reading.description.shape_geoms
    if load_options.get("actuated") is not None:
        raise Error("`actuated` does not apply to the plant of an MJCF, whose `u` is the file's `ctrl`.")
    if robot.convention != "mujoco":
        raise Error(
            "The plant of an MJCF has MuJoCo's `qpos` and `qvel`. For another `convention`, use `Plant(load(...))`."
        )
    require_moving(robot)
    mjcf = MjcfModel(model, reading.description, robot, load_options.get("lock"))
    mobility = _mobility(mjcf, is_altered=not np.array_equal(mjcf.model_dofs(), np.arange(model.nv)))

    field = None
    if choices.ground is None and mjcf.is_on("CONSTRAINT", "CONTACT"):
        ground, field = _height_field(mjcf, geoms, source, load_options.get("mesh_paths")) or (None, None)
        choices = choices._replace(ground=ground)
    elif model.nhfield and choices.ground is not None:
        mjcf.findings.add(
            "height fields that `ground` replaces", *(mjcf.name("hfield", i) for i in range(model.nhfield))
        )
    contacts, actuators = _contacts(mjcf, geoms, choices, field), forces.read_actuators(mjcf)
    limits, equalities = read_limits(mjcf, mobility), read_equalities(mjcf, mobility)
    rubbing = read_rubbing(mjcf, mobility)
    _note_options(mjcf)

    options = model.opt
    mixing: Any = word("mjtFricMix", options.fricmix)
    setup = Setup(
        actuation=actuators.actuation,
        input_ranges=forces.input_ranges(model),
        limits=tuple(row.constraint for row in limits),
        rubbing=tuple(row.constraint for row in rubbing[robot.nv :]),
        keyframes=_keyframes(mjcf),
        law=ContactLaw(word("mjtCone", options.cone) == "elliptic", float(options.impratio), mixing),
        method=_METHODS.get(word("mjtIntegrator", options.integrator), "implicitfast"),
        contacts=contacts.plan,
        timestep=float(options.timestep),
        tolerance=float(options.tolerance),
        activations=int(model.na),
        tendons=forces.read_tendons(mjcf),
        equalities=tuple(row.constraint for row in equalities),
        lifted=forces.read_lifted(mjcf),
        lifting_dofs=forces.lifting_dofs(mjcf),
        fluid=forces.read_fluid(mjcf),
        shortest_response=2.0 if mjcf.is_on("REFSAFE") else 0.0,
        has_implicit_damping=mjcf.is_on("EULERDAMP"),
    )

    groups = {"limit_softness": limits, "friction_softness": rubbing, "equality_softness": equalities}
    arrays = {name: np.reshape([row.softness for row in rows], (-1, 6)) for name, rows in groups.items()}
    arrays |= contacts.leaves | {"actuator_gain": actuators.gain, "actuator_bias": actuators.bias}
    of_parts = np.zeros(len(contacts.plan.parts))
    of_parts[: len(contacts.chosen)] = mobility.bodies[model.geom_bodyid[[geoms[i] for i in contacts.chosen]], 0]
    of_limits, of_rubbing, of_equalities = (np.array([row.mobility for row in rows], float) for rows in groups.values())
    of_rows: Any = of_parts, of_limits, of_rubbing, of_equalities.reshape(-1, 2)
    return fields_of(robot, choices, setup, arrays, RowMobility(*of_rows))
