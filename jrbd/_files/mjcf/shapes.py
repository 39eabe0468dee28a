"""Reads the geoms that can collide as shapes, and MuJoCo's rules for pairing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jrbd._building.builder import Builder
from jrbd._building.description import shape_names
from jrbd._errors import ModelError
from jrbd._files.mjcf.compile import mujoco_module
from jrbd._files.mjcf.visuals import Look, geom_solid, own_look
from jrbd._model.shapes import ListedPair, Pairing, Shape


def add_shapes(builder: Builder, model: Any, looks: Sequence[Look] | None, bodies: list[str]) -> None:
    """Adds the geoms that have a contact mask or are in a `<pair>`, less height fields, which are terrain."""
    description = builder._description
    can_collide = (model.geom_contype | model.geom_conaffinity) != 0
    can_collide[model.pair_geom1] = can_collide[model.pair_geom2] = True
    can_collide &= model.geom_type != int(mujoco_module().mjtGeom.mjGEOM_HFIELD)
    geoms = np.flatnonzero(can_collide).tolist()
    frames = [bodies[model.geom_bodyid[g]] for g in geoms]
    names = shape_names([(frame, model.geom(g).name) for frame, g in zip(frames, geoms)])

    for g, frame, name in zip(geoms, frames, names):
        options, reference = geom_solid(model, g, own_look(model, g) if looks is None else looks[g])
        try:
            builder.add_shape(frame, name=name, **options)
        except ModelError as error:
            description.findings.add(f"a collision shape is left out ({str(error).rstrip('.')})", frame)
        else:
            description.shapes[name] = with_contact_of(description.shapes[name]._replace(reference=reference), model, g)
            description.shape_geoms.append(g)
    description.pairing = _pairing(model, bodies, description.shape_geoms)


def _plain(value: np.ndarray) -> Any:
    return tuple(value.tolist()) if value.ndim else value.item()


def with_contact_of(shape: Shape, model: Any, g: int) -> Shape:
    fields = Shape._fields[Shape._fields.index("friction") : Shape._fields.index("overhang")]
    return shape._replace(**{field: _plain(getattr(model, f"geom_{field}")[g]) for field in fields})


def _pairing(model: Any, bodies: list[str], geoms: list[int]) -> Pairing:
    index = {g: i for i, g in enumerate(geoms)}
    listed = []
    for p, (first, second) in enumerate(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist())):
        if first in index and second in index:
            fields = ("dim", "friction", "margin", "gap", "solref", "solreffriction", "solimp", "adhesion")
            parameters = (_plain(getattr(model, f"pair_{field}")[p]) for field in fields)
            listed.append(ListedPair(index[first], index[second], *parameters))

    # A signature holds one body in each half of its bits.
    excluded = [divmod(signature, 2**16) for signature in model.exclude_signature.astype(np.uint32).tolist()]
    tests_parents = model.opt.disableflags & int(mujoco_module().mjtDisableBit.mjDSBL_FILTERPARENT)
    if not tests_parents:
        excluded += _mocap_parents_and_children(model)
    frames = tuple((bodies[first], bodies[second]) for first, second in excluded)
    return Pairing("none" if tests_parents else "moving", frames, tuple(listed))


def _mocap_parents_and_children(model: Any) -> list[tuple[int, int]]:
    """A mocap body is part of the world in a `Robot`, but to MuJoCo it is a parent like any that moves."""
    weld = model.body_weldid
    parent_weld = weld[model.body_parentid[weld]]
    on_mocap = np.flatnonzero(model.body_mocapid[weld] >= 0).tolist()
    return [(body, child) for body in on_mocap for child in np.flatnonzero(parent_weld == weld[body]).tolist()]
