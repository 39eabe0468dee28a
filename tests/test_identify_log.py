"""`identify_log` and `exciting_trajectory`, on logs whose true robot is known."""

import warnings

import numpy as np
import pytest
from checks import assert_close

import jrbd
import jrbd.numpy as jn

pytestmark = pytest.mark.filterwarnings("error")
JOINTS = ("waist", "shoulder", "elbow")
GAIN, OFFSET, MASS, COM = np.array([1.1, 0.9, 1.05]), np.array([0.3, -0.5, 0.2]), 1.5, (0.02, -0.03, 0.05)
STEP = 2 * np.pi / 2**14
T = np.arange(4000) / 250


def arm(floating=False):
    """Its links are counterweighted. If their mass lay where the payload's does, a gain would look like a payload."""
    builder = jrbd.Builder("arm")
    builder.add_link("stand", 5.0, inertia=(0.1, 0.1, 0.1))
    parents, positions, axes = ("stand", "waist link", "shoulder link"), (0.1, 0.1, 0.4), np.eye(3)[[2, 1, 1]]
    for joint, parent, x, axis in zip(JOINTS, parents, positions, axes):
        builder.add_link(f"{joint} link", 6.0, (-0.15, 0.01, 0.02), (0.01, 0.05, 0.05))
        limits = dict(lower=-3, upper=3, velocity_limit=4, effort_limit=60)
        builder.add_joint(joint, "revolute", parent, f"{joint} link", position=(x, 0, 0.1), axis=axis, **limits)
    builder.add_frame("tool", "elbow link", (0.4, 0, 0), rpy=(0.3, 1, 0))
    return builder.build(floating=floating)


ARM = arm()
TRUE = ARM.with_payload("tool", MASS, COM, (0.01, 0.012, 0.015)).replace(armature=0.1, damping=0.5, friction=0.8)


def waves(t, count=3):
    rates = 2 * np.pi * np.random.default_rng(0).uniform(0.1, 0.7, (3, count))
    phase = rates * t[:, None, None] + np.arange(3 * count).reshape(3, count)
    return [0.5 * x.sum(1) for x in (np.sin(phase), rates * np.cos(phase), -(rates**2) * np.sin(phase))]


def logged(t=T, seed=0, gain=GAIN, offset=OFFSET, memory=1):
    """Quantised positions, and efforts whose noise is averaged over `memory` samples."""
    random, (q, v, a) = np.random.default_rng(seed), waves(t)
    white = random.normal(0, 0.1, q.shape)
    noise = sum(np.roll(white, k, 0) for k in range(memory)) / memory**0.5
    shift = random.uniform(0, STEP, 3)
    effort = (jn.inverse_dynamics(TRUE, q, v, a, passive=True) + noise - offset) / gain
    return t, STEP * np.round((q + shift) / STEP) - shift, effort


def assert_good(fit, gain=GAIN):
    assert fit.payload.mass == pytest.approx(MASS, rel=0.02) and fit.errors["payload.mass"] < 0.02 * MASS
    np.testing.assert_allclose(fit.gain, gain, rtol=0.02)
    np.testing.assert_allclose(fit.robot.friction, 0.8, rtol=0.05)


def test_the_payload_comes_back_by_itself_in_its_frame():
    fit = jrbd.identify_log(ARM, *logged(), payload="tool")
    assert_good(fit)
    assert_close(fit.robot.inertia, ARM.with_payload("tool", *fit.payload).inertia)
    assert (abs(fit.payload.com - COM) < 3 * fit.errors["payload.com"]).all() and fit.errors["payload.com"][0] < 0.01
    assert 0.7 < fit.cutoff < 10 and fit.residual.max() < 0.05
    np.testing.assert_allclose(fit.offset, OFFSET, atol=0.05)


def jitter(size):
    return np.random.default_rng(1).uniform(-size, size, len(T)) / 250


def rows(chosen):
    return [x[chosen] for x in logged()]


MOSTLY = np.random.default_rng(2).random(len(T)) > 0.05
FAULTS = {
    "uneven samples": lambda: logged(T + jitter(0.45)),
    "late stamps": lambda: (T + jitter(0.9), *logged()[1:]),
    "late stamps and lost rows": lambda: ((T + jitter(0.3))[MOSTLY], *rows(MOSTLY)[1:]),
    "bursts": lambda: (np.ceil(T * 25) / 25, *logged()[1:]),
    "gaps": lambda: rows(T % 3 > 0.2),
    "repeats": lambda: rows(np.sort(np.r_[: len(T), 100:3000:7])),
    "sent again": lambda: rows(np.r_[:2000, 1990:4000]),
    "newest first": lambda: rows(np.s_[::-1]),
    "restarted clock": lambda: (1.7e9 + T % 9, *logged()[1:]),
    "wrapped": lambda: (T, logged()[1] % (2 * np.pi), logged()[2]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_copes_with(fault):
    assert_good(jrbd.identify_log(ARM, *FAULTS[fault](), payload="tool"))


def test_effort_may_be_current_of_either_sign():
    gain = np.array([12.0, -9.0, 5.0])
    assert_good(jrbd.identify_log(ARM, *logged(gain=gain), payload="tool"), gain)


def test_the_truth_is_within_two_errors_95_times_in_100():
    """Half of the logs have noise that the drive has filtered, for which counting samples gives errors far too low."""
    warnings.filterwarnings("ignore", "The data cannot tell the gain")
    scores = {}
    for seed in range(24):
        random = np.random.default_rng(seed)
        gain, offset = random.normal(1, 0.1, 3), random.normal(0, 0.5, 3)
        fit = jrbd.identify_log(ARM, *logged(T, seed, gain, offset, memory=1 + 15 * (seed % 2)), payload="tool")
        misses = {"gain": fit.gain - gain, "offset": fit.offset - offset}
        misses |= {"payload.mass": fit.payload.mass - MASS, "payload.com": fit.payload.com - COM}
        misses |= {name: getattr(fit.robot, name) - getattr(TRUE, name) for name in ("friction", "damping")}
        for name, miss in misses.items():
            scores.setdefault(name, []).extend(np.ravel(miss / fit.errors[name]))
    assert 0.92 < np.mean(np.abs(np.concatenate(list(scores.values()))) < 2) < 0.99
    assert all(0.6 < np.sqrt(np.mean(np.square(each))) < 1.4 for each in scores.values())


def test_fits_the_links_where_there_is_no_payload():
    fit = jrbd.identify_log(ARM, *logged(gain=1))
    projection = jrbd.base_parameters(ARM).projection
    assert fit.payload is None and (fit.gain == 1).all() and "gain" not in fit.errors
    assert (abs(projection @ (fit.robot.inertia - TRUE.inertia).ravel()) < 4 * fit.errors["base_parameters"]).all()
    assert fit.errors["inertia"].shape == (3, 10)


def test_says_where_a_gain_cannot_be_told_from_a_mass():
    with pytest.warns(jrbd.DataWarning, match="cannot tell the gain of 'waist', 'shoulder', 'elbow'") as caught:
        fit = jrbd.identify_log(ARM, *logged(), fit=("inertia", "armature", "damping", "friction", "offset", "gain"))
    assert caught[0].filename == __file__
    assert (fit.errors["gain"] > 0.04).all() and (abs(fit.gain - GAIN) < 2 * fit.errors["gain"]).all()


def test_says_that_a_fit_is_poor():
    with pytest.warns(jrbd.DataWarning, match=r"The fit is poor.*fit `gain` too"):
        jrbd.identify_log(ARM, *logged(), payload="tool", fit="offset")


def test_leaves_out_what_is_not_measured():
    t, q, effort = logged()
    effort[:, 0], q[1000:1003] = np.nan, np.nan
    with pytest.warns(jrbd.DataWarning) as caught:
        fit = jrbd.identify_log(ARM, t, q, effort, payload="tool", cutoff=3)
    assert "Dropped 3 of 4000" in str(caught[0].message) and "'waist' are left out" in str(caught[1].message)
    assert {warning.filename for warning in caught} == {__file__}
    assert fit.payload.mass == pytest.approx(MASS, rel=0.02) and np.isnan(fit.residual[0]) and fit.cutoff == 3


def test_takes_a_free_base_whose_quaternion_flips():
    robot, (d, _, _), h = arm(floating=True), waves(np.arange(-2, 2002) / 250, 9), 1 / 250
    q = jn.integrate(robot, jn.neutral(robot), d)
    v = (jn.difference(robot, q[1:-1], q[2:]) - jn.difference(robot, q[1:-1], q[:-2])) / (2 * h)
    q, v, a = q[2:-2], v[1:-1], (v[2:] - v[:-2]) / (2 * h)
    effort = jn.inverse_dynamics(robot.with_payload("tool", MASS, COM, (0.01,) * 3), q, v, a)
    q[::3, 3:7] *= -1
    fit = jrbd.identify_log(robot, T[:2000], q, effort, payload="tool", fit=())
    assert fit.payload.mass == pytest.approx(MASS, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, q, e: dict(t=1000 * t), "milliseconds"),
        (lambda t, q, e: dict(t=0 * t), "does not advance"),
        (lambda t, q, e: dict(q=np.degrees(q)), "'waist' travels.*degrees"),
        (lambda t, q, e: dict(q=45 + q), "'waist' passes its limits.*degrees"),
        (lambda t, q, e: dict(q=0 * q), "excite nothing"),
        (lambda t, q, e: dict(q=q / 1000), "excite nothing"),
        (lambda t, q, e: dict(q=q.T), r"`q` has shape \(3, 4000\)"),
        (lambda t, q, e: dict(effort=1e20 * e), "no measurement"),
        (lambda t, q, e: dict(t=t[:20], q=q[:20], effort=e[:20]), "Too few samples"),
        (lambda t, q, e: dict(cutoff=200), "below 125 Hz"),
        (lambda t, q, e: dict(fit="mass"), "Unknown thing to fit"),
        (lambda t, q, e: dict(payload="stand"), "fixed to the world"),
    ],
)
def test_refuses(change, message):
    log = logged()
    with pytest.raises(jrbd.Error, match=message):
        jrbd.identify_log(ARM, **dict(zip(("t", "q", "effort"), log)) | change(*log))


def test_an_exciting_trajectory_keeps_the_limits_and_beats_a_random_one():
    robot = ARM.replace(velocity_limit=1.5, effort_limit=[8, 30, 15])
    designed, random = (jrbd.exciting_trajectory(robot, 8.0, 0.01, iterations=n) for n in (30, 0))
    t, q, v, a, condition = designed
    assert condition < random.condition / 1.5 and t[-1] == 8
    assert abs(q).max() <= 0.8 * 3 and abs(v).max() <= 0.8 * 1.5
    assert (abs(jn.inverse_dynamics(robot, q, v, a)) <= 0.8 * robot.effort_limit).all()
    assert abs(np.array([q, v, a])[:, [0, -1]]).max() < 1e-12
    assert_close(np.gradient(q, t, axis=0), v, 0.01)
    with pytest.raises(jrbd.Error, match="No motion keeps 'shoulder'"):
        jrbd.exciting_trajectory(ARM.replace(effort_limit=[60, 1, 60]), 1.0, 0.1, iterations=0)
