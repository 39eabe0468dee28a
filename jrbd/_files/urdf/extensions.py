"""What Drake, xacro and later versions of the format add to a URDF: read, warned of, or refused."""

from jrbd._building.description import Description, Findings
from jrbd._building.topology import depth_first
from jrbd._errors import ModelError, unknown_name
from jrbd._files.document import RUN_XACRO, Element
from jrbd._files.urdf.node import CHILDREN, Node

_VERSIONS = ("1.0", "1.1", "1.2")
_FORCES_AND_LOOPS = (
    "drake:ball_constraint",
    "drake:joint",
    "drake:linear_bushing_rpy",
    "drake:linear_spring_damper",
    "drake:tendon_constraint",
    "loop_joint",
    "force_element",
)


def note_version(root: Element, findings: Findings) -> None:
    """Records where urdfdom, the format's own parser, reads the file otherwise because of its `version`."""
    version = root.attributes.get("version", "1.0")
    if version not in _VERSIONS:
        findings.add(f"a URDF version other than {', '.join(_VERSIONS)}, read as if it were one of them", version[:50])
    for part in [*root.all("link"), *root.all("joint")]:
        if version == "1.0" and any("quat_xyzw" in element.attributes for element in part.walk()):
            cause = '`quat_xyzw` is read, though ROS and Pinocchio ignore it without <robot version="1.1">'
            findings.add(cause, part.attributes["name"])
        if version == "1.2" and part.attributes.get("type") in ("revolute", "prismatic"):
            for limit in part.all("limit")[:1]:
                if ("lower" in limit.attributes) != ("upper" in limit.attributes):
                    findings.add("only one of `lower` and `upper`, so the other is zero", part.attributes["name"])


def rotor_inertias(root: Element, findings: Findings) -> dict[str, float]:
    """The inertia that each joint feels of the rotors in Drake's transmissions: gear ratio squared times their own."""
    joints = [joint.attributes["name"] for joint in root.all("joint")]
    inertias: dict[str, float] = {}
    for element in root.all("transmission"):
        if not any(actuator.all("drake:rotor_inertia") for actuator in element.all("actuator")):
            continue
        transmission = Node(element, ("transmission", element.attributes.get("name", "")), findings)
        joint, actuator = transmission.child("joint", required=True).text("name"), transmission.child("actuator")
        if joint not in joints:
            raise transmission.error(unknown_name("joint", joint, joints))
        ratio = actuator.child("drake:gear_ratio").number("value", 1)
        rotor = actuator.child("drake:rotor_inertia").number("value", 0)
        inertias[joint] = inertias.get(joint, 0.0) + ratio * ratio * rotor
    return inertias


def note_drake(root: Element, findings: Findings, has_read_rotors: bool) -> None:
    """Records those of Drake's additions that are left out. Refuses a joint of its own that the tree needs."""
    children = {child.attributes.get("link") for joint in root.all("joint") for child in joint.all("child")}
    for joint in root.all("drake:joint"):
        if any(child.attributes.get("link") not in children for child in joint.all("child")):
            raise ModelError(f"<drake:joint> {_name(joint)!r} is Drake's own kind of joint, which cannot be read.")
    for tag in _FORCES_AND_LOOPS:
        findings.add(f"<{tag}>, not modelled", *map(_name, root.all(tag)))
    findings.add("Drake's <frame>, left out (add it with `robot.with_frame`)", *map(_name, root.all("frame")))
    for transmission in root.all("transmission"):
        tags, joints = {element.tag for element in transmission.walk()}, list(map(_name, transmission.all("joint")))
        if "drake:rotor_inertia" in tags and not has_read_rotors:
            findings.add("Drake's rotor inertias, left out (`rotors=True` reads them as armature)", *joints)
        if "drake:controller_gains" in tags:
            findings.add("Drake's servos, not modelled (`u` is joint torque)", *joints)


def xacro_leftovers(root: Element) -> list[Element]:
    """The xacro elements that stand where they could mean links, joints or their values, in the order of the file."""
    prefixes = {"xacro:"} | {f"{k[6:]}:" for k, v in root.attributes.items() if k[:6] == "xmlns:" and "xacro" in v}
    leftovers, pending = [], [root]
    while pending:
        for element in pending.pop().children:
            if element.tag.startswith(tuple(prefixes)):
                leftovers.append(element)
            elif element.tag in CHILDREN:
                pending.append(element)
    return sorted(leftovers, key=lambda element: element.line)


def note_xacro(root: Element, description: Description) -> None:
    """Records leftovers of xacro in a robot that is whole without them, and refuses any other robot that has some."""
    leftovers = xacro_leftovers(root)
    if not leftovers:
        return
    macros = {element.attributes.get("name"): element for element in leftovers if _command(element) == "macro"}
    for element in leftovers:
        if _command(element) == "macro":
            continue  # A definition adds nothing until it is called.
        expansion = macros.get(_command(element), element)
        if any(inner.tag in ("link", "joint") for inner in expansion.walk()):
            raise _unexpanded(element)
    try:
        is_whole = len(depth_first(description)) > 1
    except ModelError:
        is_whole = False
    if not is_whole:
        raise _unexpanded(leftovers[0])
    places = [f"<{element.tag}> on line {element.line}" for element in leftovers]
    description.findings.add("xacro that is not expanded, ignored (only a `.xacro` file is expanded)", *places)


def _command(element: Element) -> str:
    return element.tag.partition(":")[2]


def _name(element: Element) -> str:
    return element.attributes.get("name") or f"line {element.line}"


def _unexpanded(element: Element) -> ModelError:
    name = f" {element.attributes['name']!r}" if "name" in element.attributes else ""
    return ModelError(f"<{element.tag}>{name} on line {element.line} {RUN_XACRO}")
