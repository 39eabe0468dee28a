"""Reads a URDF's `<visual>` elements. One that is faulty is left out with a warning, and never refuses the robot."""

from collections.abc import Callable
from typing import Any

from jrbd._building.builder import Builder
from jrbd._errors import ModelError, unknown_name
from jrbd._files.document import RUN_XACRO, Element, parse_color
from jrbd._files.urdf.node import Node

_DIMENSIONS = {
    "sphere": ("radius",),
    "cylinder": ("radius", "length"),
    "capsule": ("radius", "length"),
    "ellipsoid": ("a", "b", "c"),
}


def add_visuals(builder: Builder, root: Element, links: list[tuple[str, Node]], find: Callable[[str], str]) -> None:
    """Adds the visuals of the links. `find` turns the name of a mesh file into its path."""
    findings = builder._description.findings
    visuals = [(name, element) for name, link in links for element in link.element.all("visual")]
    # A material may be defined at the top or in any visual, and be named anywhere else.
    named: dict[str | None, Element] = {}
    for material in [*root.all("material"), *(m for _, element in visuals for m in element.all("material"))]:
        if material.all("color") and material.attributes.get("name"):
            named.setdefault(material.attributes["name"], material)

    for link, element in visuals:
        color = None
        for material in element.all("material")[:1]:
            colors = material.all("color") or named.get(material.attributes.get("name"), material).all("color")
            if colors and (color := parse_color(colors[0].attributes.get("rgba", ""))) is None:
                findings.add("a colour that is not four numbers from 0 to 1, ignored", link)
        try:
            options = shape_and_pose(Node(element, ("link", link), findings), find)
            builder.add_visual(link, name=element.attributes.get("name") or None, color=color, **options)
        except ModelError as error:
            cause = str(error).removeprefix(f"Link {link!r}, ").rstrip(".")
            findings.add(f"a visual is left out ({cause})", link)


def shape_and_pose(visual: Node, find: Callable[[str], str]) -> dict[str, Any]:
    """A `<visual>` or a `<collision>`, as the options that `Builder.add_visual` and `add_shape` share."""
    for element in visual.element.walk():
        if element.tag.startswith("xacro:"):
            raise visual.error(f"<{element.tag}> {RUN_XACRO}")
    geometry = visual.child("geometry", required=True)
    if len(geometry.element.children) != 1:
        raise geometry.error(f"there are {len(geometry.element.children)} shapes, expected one.")
    node = geometry.child(geometry.element.children[0].tag)
    shape = node.element.tag.removeprefix("drake:")
    options: dict[str, Any] = dict(zip(("position", "rotation"), visual.origin()), shape=shape)
    if shape == "mesh":
        if not (name := node.element.attributes.get("filename", "").strip()):
            raise node.error("`filename` is missing or empty.")
        return options | {"size": node.numbers("scale", 3, 1), "file": find(name)}
    if shape == "box":
        return options | {"size": node.numbers("size", 3)}
    if shape not in _DIMENSIONS:
        raise node.error(unknown_name("shape", shape[:50], ("box", *_DIMENSIONS, "mesh")))
    return options | {"size": [node.number(key) for key in _DIMENSIONS[shape]]}
