"""Runs the tutorial's code, and draws its pictures from the results: `python docs/images/tutorial.py`."""

import contextlib
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from scipy.signal import savgol_filter

import jrbd.numpy as jrbd

FOLDER = Path(__file__).parent.resolve()


def run_page():
    text, names = (FOLDER.parent / "tutorial.md").read_text(encoding="utf-8"), {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), names)
    return SimpleNamespace(**names)


@contextlib.contextmanager
def picture(name, widths=(1,)):
    """Axes side by side, which are saved with few colours to keep the file small."""
    figure, axes = plt.subplots(1, len(widths), figsize=(8, 2.8), width_ratios=widths, layout="constrained")
    yield axes
    path = FOLDER / f"tutorial-{name}.png"
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def draw_arm(axes, robot, xs, stride, title):
    """Later poses are darker."""
    points = jrbd.fk_batched(robot, np.asarray(xs)[:, :2], ["upper", "lower", "hand"])
    axes.plot(points[:, 2, 0], points[:, 2, 2], color="C1", linewidth=1)
    poses = points[::stride]
    for pose, shade in zip(poses, np.linspace(0.25, 1, len(poses))):
        axes.plot(pose[:, 0], pose[:, 2], "o-", color=plt.cm.Blues(shade), markersize=3)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="z (m)", title=title)


def main():
    page = run_page()
    robot, dt = page.robot, page.dt
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 10})

    with picture("rollout", (1, 1)) as (left, right):
        draw_arm(left, robot, page.fall[:91], 6, "The first swing")
        right.plot(dt * np.arange(201), page.falls[:, :, 0].T, color="C0", linewidth=0.3)
        right.set(xlabel="time (s)", ylabel="shoulder (rad)", title="A hundred falls")

    with picture("gradient") as axes:
        axes.axhline(0, color="0.8", linewidth=1)
        axes.plot(dt * np.arange(200), 1000 * page.slope, label=robot.joint_names)
        axes.set(xlabel="time of the push (s)", ylabel="final height (mm per N m)")
        axes.legend(frameon=False)

    with picture("plan", (1, 2)) as (left, right):
        draw_arm(left, robot, page.plan.xs, 12, "The plan")
        right.plot(dt * np.arange(len(page.plan.us)), page.plan.us, label=robot.joint_names)
        for limit, color in zip(robot.input_limit, ("C0", "C1")):
            right.hlines([-limit, limit], 0, dt * len(page.plan.us), color, "dotted", linewidth=1)
        right.set(xlabel="time (s)", ylabel="torque (N m)", title="Its torques, and their limits")
        right.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))

    with picture("fit") as axes:
        state = [savgol_filter(page.q, 101, 5, order, page.t[1], axis=0) for order in range(3)]
        shown = (page.t > 5) & (page.t < 10)
        axes.plot(page.t[shown], page.measured[shown, 1], color="0.75", label="measured")
        for name, model in (("fitted", page.fit.robot), ("with no load", robot)):
            axes.plot(page.t[shown], jrbd.inverse_dynamics(model, *state, passive=True)[shown, 1], label=name)
        axes.set(xlabel="time (s)", ylabel="elbow torque (N m)")
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


if __name__ == "__main__":
    main()
