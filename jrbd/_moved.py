"""A pickle names the module of each class in it. This keeps those names working for classes that have moved."""

import importlib
import sys

_HOMES = {
    "_control": "_simulation",
    "_control.costs": "_optimal.costs",
    "_control.integrators": "_simulation.integrators",
    "_model.builder": "_building.builder",
    "_model.description": "_building.description",
    "_scene": "_geometry",
    "_scene.terrain": "_geometry.terrain",
    "_scene.visuals": "_kinematics.visuals",
}


def keep_earlier_names() -> None:
    for earlier, present in _HOMES.items():
        sys.modules[f"jrbd.{earlier}"] = importlib.import_module(f"jrbd.{present}")
