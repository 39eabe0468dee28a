"""The colours of an MJCF's materials, which MuJoCo is not given, since a fault in one would refuse the robot."""

import re

from jrbd._files.document import Element, parse_color

Color = tuple[float, ...]
_WHITE = (1.0, 1.0, 1.0, 1.0)


def number_materials(root: Element, colors: list[Color | None], faulty: list[Element]) -> None:
    """Replaces each geom's `material` by the place of its colour in `colors`, to which the model's are added.

    MuJoCo carries that number through default classes, replicas and attachments, as the name of a material, from which
    `material_number` reads it back. An `rgba` that is no colour is taken out, and its element noted.
    """
    for element in root.walk():
        text = element.attributes.get("rgba")
        if text is not None and element.tag in ("geom", "material") and parse_color(text, limit=1e30) is None:
            del element.attributes["rgba"]
            faulty.append(element)

    def color(material: Element, otherwise: Color) -> Color:
        return parse_color(material.attributes.get("rgba", ""), limit=1e30) or otherwise

    by_class, pending = {}, [(default, _WHITE) for default in root.all("default")]
    while pending:
        default, inherited = pending.pop()
        for material in default.all("material"):
            inherited = color(material, inherited)
        by_class[default.attributes.get("class", "main")] = inherited
        pending += [(child, inherited) for child in default.all("default")]

    numbers = {}
    for material in [material for asset in root.all("asset") for material in asset.all("material")]:
        numbers[material.attributes.get("name")] = len(colors)
        colors.append(color(material, by_class.get(material.attributes.get("class", "main"), _WHITE)))
    for element in root.walk():
        if (name := element.attributes.pop("material", None)) is not None and element.tag == "geom":
            element.attributes["material"] = f"<<{numbers.get(name, 0)}>>"


def material_number(name: str) -> int:
    """The number in a geom's `material`, to which copying may have added a prefix and a suffix."""
    found = re.search(r"<<(\d+)>>", name)
    return int(found[1]) if found else 0
