"""Reads a URDF's `<collision>` elements. One that is faulty is left out with a warning, and never refuses the robot."""

from collections.abc import Callable

from jrbd._building.builder import Builder
from jrbd._building.description import shape_names
from jrbd._errors import ModelError
from jrbd._files.urdf.node import Node
from jrbd._files.urdf.visuals import shape_and_pose


def add_shapes(builder: Builder, links: list[tuple[str, Node]], find: Callable[[str], str]) -> None:
    """Adds the collision shapes of the links. `find` turns the name of a mesh file into its path."""
    findings = builder._description.findings
    elements = [(name, element) for name, link in links for element in link.element.all("collision")]
    names = shape_names([(link, element.attributes.get("name", "")) for link, element in elements])
    for name, (link, element) in zip(names, elements):
        try:
            builder.add_shape(link, name=name, **shape_and_pose(Node(element, ("link", link), findings), find))
        except ModelError as error:
            cause = str(error).removeprefix(f"Link {link!r}, ").rstrip(".")
            findings.add(f"a collision shape is left out ({cause})", link)
