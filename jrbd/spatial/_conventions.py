"""The two orders of a quaternion's components."""

from typing import Literal

from jrbd._arrays import namespace
from jrbd._errors import Error, unknown_name
from jrbd.spatial._rotations import Quaternion

Convention = Literal["pinocchio", "mujoco"]
CONVENTIONS = ("pinocchio", "mujoco")


def _shift(convention: Convention) -> int:
    if convention not in CONVENTIONS:
        raise Error(unknown_name("convention", convention, CONVENTIONS))
    return int(convention == "mujoco")


def to_xyzw(quaternion: Quaternion, convention: Convention) -> Quaternion:
    return namespace(quaternion).roll(quaternion, -_shift(convention))


def from_xyzw(quaternion: Quaternion, convention: Convention) -> Quaternion:
    return namespace(quaternion).roll(quaternion, _shift(convention))
