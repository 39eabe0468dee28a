"""Calibrate a Panda's geometry from noisy measurements of its tool's position.

The unknowns are a small shift and a small turn of every joint, and a shift of the tool. `with_geometry` makes the
kinematics differentiable in them, and Gauss-Newton does the rest.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jrbd

jax.config.update("jax_enable_x64", True)

TOOL = "panda_hand_tcp"
NOISE = 1e-4  # Of each measured coordinate, in m.
TOLERANCE = 2e-3  # How far the built arm is from its drawing, in m and in rad.
nominal = jrbd.robots.panda()
UNKNOWNS = 3 + 6 * nominal.nv


def built_with(errors):
    """The arm whose tool and joints are off by these errors."""
    geometry, (shifts, turns) = nominal.geometry, errors[3:].reshape(2, -1, 3)
    geometry = geometry._replace(
        joint_positions=geometry.joint_positions + shifts,
        joint_rotations=geometry.joint_rotations @ jrbd.spatial.so3_exp(turns),
        frame_positions=jnp.asarray(geometry.frame_positions).at[nominal.frame_index(TOOL)].add(errors[:3]),
    )
    return nominal.with_geometry(geometry)


@jax.jit
def tool_positions(errors, q):
    return jrbd.fk_batched(built_with(errors), q, [TOOL])[:, 0, :3]


@jax.jit
def improve(errors, q, measured):
    """One Gauss-Newton step. The prior decides what positions cannot tell apart, such as shifts along one axis."""

    def residuals(errors):
        return jnp.concatenate([(tool_positions(errors, q) - measured).ravel() / NOISE, errors / TOLERANCE])

    return errors - jnp.linalg.lstsq(jax.jacfwd(residuals)(errors), residuals(errors))[0]


def plot(misses, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.semilogy(np.sqrt(np.mean(misses**2, axis=1)), "o-", label="RMS error")
    left.axhline(1e3 * NOISE * np.sqrt(3), color="k", linestyle=":", label="one measurement's noise")
    left.set(title="Convergence", xlabel="iteration", ylabel="distance (mm)", xticks=range(len(misses)))
    bins = np.geomspace(misses.min(), misses.max(), 50)
    right.hist([misses[0], misses[-1]], bins, histtype="stepfilled", label=["as drawn", "calibrated"])
    right.set(title="Tool error at poses that were not measured", xlabel="distance (mm)", ylabel="poses", xscale="log")
    left.legend()
    right.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer measurements")
    parser.add_argument("--plot", default="calibration.png", help="where to save the plot")
    options = parser.parse_args()
    count, random = 50 if options.quick else 300, np.random.default_rng(0)

    truth = TOLERANCE * random.normal(size=UNKNOWNS)
    q, unseen = (random.uniform(nominal.lower, nominal.upper, (n, nominal.nq)) for n in (count, 1000))
    measured = tool_positions(truth, q) + NOISE * random.normal(size=(count, 3))

    estimates = [np.zeros(UNKNOWNS)]
    for _ in range(4):
        estimates.append(improve(estimates[-1], q, measured))

    offsets = np.array([tool_positions(errors, unseen) - tool_positions(truth, unseen) for errors in estimates])
    misses = 1e3 * np.linalg.norm(offsets, axis=-1)
    print(f"{count} measurements with {1e3 * NOISE} mm of noise. Tool error at {len(unseen)} other poses:")
    for label, miss in [("as drawn", misses[0]), ("calibrated", misses[-1])]:
        print(f"{label:10}  RMS {np.sqrt(np.mean(miss**2)):.3f} mm, worst {miss.max():.3f} mm")
    plot(misses, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
