"""Every example, run briefly with `--quick`, achieves what it says and saves a plot where `--plot` says."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scripts import command_for

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("[!_]*.py"))
WITHOUT_WAITING = "import jrbd; jrbd.Viewer.wait = lambda self: None"  # For Ctrl+C.


class Report:
    """What an example printed."""

    def __init__(self, text):
        self.text = text

    def after(self, words):
        """The numbers that follow these words on their line."""
        rest = re.search(f"{re.escape(words)}(.*)", self.text)
        assert rest, f"{words!r} is not in:\n{self.text}"
        return [float(x) for x in re.findall(r"-?\d+(?:\.\d*)?(?:e[-+]\d+)?", rest[1])]


def calibration(report):
    # The measurements have 0.1 mm of noise.
    assert report.after("as drawn")[0] > 5 and report.after("calibrated ")[0] < 0.15


def closed_loop(report):
    loose, steadied, precise = map(report.after, ("Euler, no gains:", "Euler, gains:", "Runge-Kutta, gains:"))
    assert precise[0] < 1e-7 and steadied[0] < loose[0] / 10
    assert precise[1] < 1e-5 and precise[2] > 0.1


def domain_randomization(report):
    assert report.after("Physically valid:") == [1000, 1000]
    assert report.after("parameters themselves:")[0] < 100
    median, worst = report.after("misses its goal by")
    assert 1 < median < worst < 100


def exported_controller(report):
    assert report.after("kernel's torques:")[0] < 1e-10
    start, soft, _ = report.after(" 100 N/m:")
    middling, stiff = (report.after(f"{stiffness} N/m:")[1] for stiffness in (400, 1600))
    assert stiff < middling < soft < start and stiff < start / 20


def identification(report):
    first, last = report.after("Condition number:")
    assert last < first / 5
    assert report.after("Payload:")[0] == pytest.approx(1.5, rel=0.01)
    np.testing.assert_allclose(*np.reshape(report.after("Friction:"), (2, 7)), atol=0.03)
    np.testing.assert_allclose(*np.reshape(report.after("Gains:"), (2, 7)), atol=0.03)
    assert max(report.after("identified")) < 0.3 and max(report.after("nominal")) > 5


def jump(report):
    assert "Converged: True" in report.text
    friction, torque = report.after("friction used")
    assert 0.39 < friction < 0.401 and torque == 100
    (distance, turn), (blind_distance, _) = report.after("with the gains:"), report.after("without them:")
    assert distance < 60 and turn < 3 and distance < blind_distance / 3


def learned_costs(report):
    assert report.after("force's limit:")[0] > 0
    for name in ("position", "swing", "speed"):
        np.testing.assert_allclose(*report.after(f"Weight of {name}:"), rtol=0.03)


def learned_model(report):
    nominal, identified, learned = (report.after(name)[0] for name in ("nominal", "identified", "learned"))
    assert identified < nominal / 2 and learned < 0.8 * identified


def learned_policy(report):
    assert report.after("the balls start")[0] > 100
    median, worst = report.after("the balls end")
    assert median < 5 and worst < 20


def motion_planning(report):
    assert report.after("Straight:")[0] == 0 and report.after("Planned:")[:2] == [4, 4]


def mpc_ilqr(report):
    (_, alone, _, peak), (_, corrected, _, other_peak) = map(report.after, ("model alone", "with the observer"))
    assert corrected < 1 and corrected < alone / 5 and max(peak, other_peak) <= 100


def mpc_sampling(report):
    degrees, metres = report.after("In the last second:")
    assert degrees < 10 and metres < 0.3


def mpc_trot(report):
    assert report.after("Asked for 0.5 m/s")[0] == pytest.approx(0.5, abs=0.06)
    diagonally, side_by_side = report.after("feet's heights:")
    assert diagonally > 0.8 and side_by_side < -0.3
    assert report.after("The trunk stays")[0] > 0.22 and report.after("Control rate")[0] > 0


def pick_and_place(report):
    assert report.after("limit is active in")[0] > 0
    np.testing.assert_allclose(report.after("Gradient"), report.after("Finite differences"), rtol=1e-4)
    first, _, _, last, _, _ = report.after("Loss")
    assert last < 0.9 * first


def pushed_box(report):
    assert report.after("Mass (kg):")[0] == pytest.approx(0.8, rel=0.02)
    assert report.after("Friction:")[0] == pytest.approx(0.35, rel=0.02)
    assert report.after("RMS misfit:")[0] < 0.6


def sharded_rollouts(report):
    shares = re.findall(r"holds (\d+) of the (\d+) rollouts", report.text)
    assert len(set(shares)) == 1 and len(shares) * int(shares[0][0]) == int(shares[0][1])
    assert len(shares) == 4 or "cpu" not in report.text
    first, last, _ = report.after("The loss fell from")
    assert last < 0.9 * first


def trajectory_optimization(report):
    assert report.after("Final position error (rad)")[1] < 1e-3
    assert report.after("Final speed (rad/s)")[1] < 1e-2
    assert report.after("Peak torque / limit")[1] <= 1


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, tmp_path):
    assert example.stem in globals(), "Each example needs a function of its name here, that checks its report."
    plot = tmp_path / "plot.png"
    command = command_for(example, "--quick", "--plot", plot)
    if has_view := '"--view"' in example.read_text(encoding="utf-8"):
        command = command_for(example, "--quick", "--plot", plot, "--view", before=WITHOUT_WAITING)
    environment = os.environ | {"MPLBACKEND": "Agg"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    globals()[example.stem](Report(result.stdout))
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert ("Playing at http://127.0.0.1:" in result.stdout) == has_view
