"""The robots under measurement, and their states."""

import warnings
from pathlib import Path

import numpy as np

import jrbd

BUILT_IN = ("cartpole", "panda", "go2")
BATCH = 4096


class Subject:
    """A robot in Pinocchio's convention, from a built-in robot's name or from `FILE[:floating]`."""

    def __init__(self, spec: str):
        self.spec = spec
        path = spec.removesuffix(":floating")
        self.name = Path(path).stem
        if spec in BUILT_IN:
            self.robot = getattr(jrbd.robots, spec)()
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jrbd.ModelWarning)
            # Not every peer can fold a mimic joint, so none does.
            self.robot = jrbd.load(path, floating=path != spec, convention="pinocchio", mimic=False)

    def states(self, count: int = BATCH) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Seeded `q`, `v` and `tau` (or `a`), which repeat after `BATCH` states. Uses no JAX, so it warms nothing up.

        The last state is the same for any `count`, and is the one that is checked. Its free joints are upright
        and at rest, because there every library's velocities, accelerations and forces mean the same.
        """
        robot, rng = self.robot, np.random.default_rng(0)
        lower = np.where(np.isfinite(robot.lower), robot.lower, np.minimum(robot.upper, np.pi) - 2 * np.pi)
        q = rng.uniform(lower, np.where(np.isfinite(robot.upper), robot.upper, lower + 2 * np.pi), (BATCH, robot.nq))
        v, tau = rng.normal(size=(2, BATCH, robot.nv))
        for joint, quaternion in self._quaternions().items():
            q[:, quaternion] /= np.linalg.norm(q[:, quaternion], axis=1, keepdims=True)
            if v[-1, robot.v_slice(joint)].size == 6:
                q[-1, quaternion], v[-1, robot.v_slice(joint)] = (0, 0, 0, 1), 0
        rows = np.arange(-count, 0) % BATCH
        return q[rows], v[rows], tau[rows]

    def wxyz_states(self, count: int = BATCH) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`states`, with quaternions in the order of MuJoCo and frax."""
        q, v, tau = self.states(count)
        for quaternion in self._quaternions().values():
            q[:, quaternion] = np.roll(q[:, quaternion], 1, axis=1)
        return q, v, tau

    def _quaternions(self) -> dict[str, slice]:
        places = {joint: self.robot.q_slice(joint) for joint in self.robot.joint_names}
        return {joint: slice(at.stop - 4, at.stop) for joint, at in places.items() if at.stop - at.start in (4, 7)}
