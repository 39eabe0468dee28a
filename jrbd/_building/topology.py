"""Finds how a description's links and joints hang together, and refuses what is not a tree."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jrbd._building.description import ONE_COORDINATE, Description, JointEntry, configuration, numbers
from jrbd._errors import Error, ModelError, unknown_name
from jrbd.spatial._conventions import Convention

Chains = dict[str, list[JointEntry]]
"""For each link, in depth-first order from the root, the joints that lead to it from its parent."""


class Following(NamedTuple):
    leader: str
    multiplier: float
    offset: float


def depth_first(description: Description) -> Chains:
    links = description.links
    if not links:
        raise ModelError("There are no links.")
    chains: Chains = {link: [] for link in links}
    children: dict[str, list[str]] = {link: [] for link in links}
    for joint in description.joints.values():
        for role, link in (("parent", joint.parent), ("child", joint.child)):
            if link not in links:
                raise ModelError(f"Joint {joint.name!r}: {unknown_name(f'{role} link', link, links)}")
        chain = chains[joint.child]
        if joint.chained and not (chain and chain[0].parent == joint.parent):
            raise ModelError(f"Joint {joint.name!r}: it is chained, but no earlier joint joins the same two links.")
        if chain and not joint.chained:
            raise ModelError(
                f"Link {joint.child!r} is the child of both {chain[0].name!r} and {joint.name!r}, which closes a "
                "kinematic cycle. Only trees can be modelled."
            )
        if not chain:
            children[joint.parent].append(joint.child)
        chain.append(joint)

    pending = [link for link in links if not chains[link]]
    if len(pending) > 1:
        raise ModelError(f"There are {len(pending)} root links, expected one: no joint leads to {_listed(pending)}.")
    ordered: Chains = {}
    while pending:
        link = pending.pop()
        ordered[link] = chains[link]
        pending += reversed(children[link])
    for link in links:
        if link not in ordered:
            cycle = _loop(link, {child: chain[0].parent for child, chain in chains.items() if chain})
            joints = [chains[link][0].name for link in cycle]
            raise ModelError(f"Links {_listed(cycle)} form a kinematic cycle, through joints {_listed(joints)}.")
    return ordered


def locked_positions(joints: Mapping[str, JointEntry], lock: Any, convention: Convention) -> dict[str, np.ndarray]:
    """The checked coordinates of the joints that the `lock` option names."""
    if lock is None:
        return {}
    if not isinstance(lock, Mapping):
        raise Error(f"`lock` is a {type(lock).__name__}, expected a dictionary like {{'joint': value}}.")
    moving = {name: joint.kind for name, joint in joints.items() if joint.kind != "fixed"}
    for name in lock:
        if name not in moving:
            raise Error(f"`lock`: {unknown_name('moving joint', name, moving)}")
    return {name: configuration(f"`lock[{name!r}]`", moving[name], q, convention) for name, q in lock.items()}


def resolve_followers(
    joints: Mapping[str, JointEntry], locked: Mapping[str, np.ndarray]
) -> tuple[dict[str, Following], dict[str, np.ndarray]]:
    """Whom each follower follows in the end, and the coordinates of those that stand still because that joint does."""
    leaders = {name: joint.mimic for name, joint in joints.items() if joint.mimic is not None}
    for name, leader in leaders.items():
        if leader not in joints:
            cause = unknown_name("leader", leader, joints)
            raise ModelError(f"Joint {name!r}: {cause} To ignore all mimicking, pass `mimic=False`.")
        if joints[leader].kind not in (*ONE_COORDINATE, "fixed"):
            raise ModelError(f"Joint {name!r} cannot mimic {leader!r}, which has more than one coordinate.")

    following, welded = {}, {}
    for name in leaders:
        if loop := _loop(name, leaders):
            raise ModelError(f"Joints {_listed(loop)} mimic one another in a loop.")
        leader, multiplier, offset = name, 1.0, 0.0
        while leader in leaders and leader not in locked:
            joint = joints[leader]
            multiplier, offset = multiplier * joint.multiplier, multiplier * joint.offset + offset
            leader = leaders[leader]
        numbers(f"Joint {name!r}: the multiplier and offset of its mimic chain", (multiplier, offset), (2,))
        if leader in locked or joints[leader].kind == "fixed":
            welded[name] = multiplier * locked.get(leader, np.zeros(1)) + offset
        else:
            following[name] = Following(leader, multiplier, offset)
    return following, welded


def _loop(start: str, successor: Mapping[str, str]) -> list[str]:
    """The loop that is reached from `start`; empty if the path ends."""
    seen: dict[str, int] = {}
    while start in successor and start not in seen:
        seen[start], start = len(seen), successor[start]
    return list(seen)[seen[start] :] if start in seen else []


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
