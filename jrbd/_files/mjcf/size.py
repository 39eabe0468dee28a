"""Measures the model that an MJCF stands for, before MuJoCo makes it: a small file can ask for a huge one."""

import collections
import math
import re
from collections.abc import Callable, Mapping

from jrbd._building.assembly import MAX_JOINTS
from jrbd._errors import ModelError, check_count
from jrbd._files.document import Element
from jrbd._files.limits import (
    MAX_COPIES,
    MAX_KEY_POSITIONS,
    MAX_LINKS,
    MAX_MJCF_DEPTH,
    MAX_OTHERS,
    MAX_SAMPLES,
    MAX_SHAPES,
)

Size = collections.Counter[str]
"""How many things of each kind a model has, once copies are made."""

_KINDS = {"body": "bodies", "joint": "joints", "freejoint": "joints", "geom": "shapes", "site": "shapes"}
_ELEMENTS = ("bodies", "joints", "shapes", "keys", "others")
_LIMITS = {
    "joints": ("moving joints", MAX_JOINTS),
    "bodies": ("bodies", MAX_LINKS),
    "shapes": ("geoms and sites", MAX_SHAPES),
    "copies": ("copied elements", MAX_COPIES),
    "keys": ("keyframes", MAX_OTHERS),
    "others": ("elements besides bodies, joints, geoms, sites and keyframes", MAX_OTHERS),
    "samples": ("samples that are to be generated", MAX_SAMPLES),
}
_DIGITS = re.compile(r"(?<![\d.])0*(\d{1,18})")


def checked_size(root: Element, attached: Mapping[str, Size], error: Callable[[Element, str], ModelError]) -> Size:
    """The size of a model whose includes are in place. `attached` holds those of the models that it may attach."""
    size = Size()
    subtrees: dict[tuple[str, str | None], Size] = {}
    # An element comes up twice: first with no size, and when all within it is counted, with the size before it.
    pending: list[tuple[Element, int, int, bool, Size | None]] = [(root, 1, 1, False, None)]
    while pending:
        element, copies, depth, is_placed, before = pending.pop()
        if before is not None:
            subtrees[element.tag, element.attributes.get("name")] = size - before
            continue
        if element.tag in ("body", "frame") and "name" in element.attributes:
            pending.append((element, copies, depth, is_placed, size.copy()))

        own = Size({_kind(element, is_placed): 1, "samples": _samples(element)})
        if element.tag == "attach":
            own += _source_of(element, attached, subtrees, size)
        elif element.tag in ("replicate", "composite", "flexcomp"):
            copies *= _multiple(element)
            if element.tag != "replicate" and element.attributes.get("rigid") != "true":
                own = Size(bodies=1, joints=int(element.attributes.get("dof", "full") in ("full", "radial")))
        size.update({kind: copies * count for kind, count in own.items() if kind != "copies"})
        size["copies"] += copies * sum(own[kind] for kind in _ELEMENTS) - 1

        for kind, (what, limit) in _LIMITS.items():
            if size[kind] > limit:
                raise error(element, f"the number of {what} passes the limit of {limit}.")
        if depth > MAX_MJCF_DEPTH:
            raise error(element, f"elements are nested deeper than MuJoCo's limit of {MAX_MJCF_DEPTH}.")
        is_placed |= element.tag == "worldbody"
        pending += [(child, copies, depth + 1, is_placed, None) for child in reversed(element.children)]

    check_count("joint positions in keyframes", size["keys"] * size["joints"], MAX_KEY_POSITIONS)
    return size


def _kind(element: Element, is_placed: bool) -> str:
    """Outside the world, a `<joint>` or `<geom>` is a default or a tendon's reference."""
    return _KINDS.get(element.tag, "others") if is_placed else "keys" if element.tag == "key" else "others"


def _counts(element: Element, attribute: str) -> list[int]:
    return [max(int(count), 1) for count in _DIGITS.findall(element.attributes.get(attribute, "")[:1000])]


def _multiple(element: Element) -> int:
    """How many copies or points an element makes."""
    grids = (math.prod(_counts(element, key)[:3]) for key in ("count", "cellcount"))
    lists = (element.attributes.get(key, "").split(maxsplit=6 * MAX_COPIES) for key in ("vertex", "point"))
    return max(*grids, *(len(words) // 3 for words in lists))


def _samples(element: Element) -> int:
    """The numbers for which MuJoCo makes room although the file does not hold them."""
    if element.tag == "hfield":
        return math.prod(_counts(element, "nrow") + _counts(element, "ncol"))
    if "builtin" in element.attributes:  # A grid of vertices, each with its faces, normals and place in the hull.
        return 100 * max(_counts(element, "params"), default=0) ** 2
    return sum(_counts(element, "actdim") + _counts(element, "nsample"))


def _source_of(
    attach: Element, attached: Mapping[str, Size], subtrees: Mapping[tuple[str, str | None], Size], so_far: Size
) -> Size:
    """The most that an `<attach>` copies: another model, or a part of its own."""
    if (model := attach.attributes.get("model", "")) in attached:
        # It may take few of the model's joints, so they are counted when MuJoCo has made them.
        return attached[model] + Size(others=attached[model]["joints"], joints=-attached[model]["joints"])
    tag = "frame" if "frame" in attach.attributes else "body"
    return subtrees.get((tag, attach.attributes.get(tag)), so_far)
