"""`identify`, on logs whose true robot is known."""

import contextlib
import importlib
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from checks import assert_close
from test_regressors import UNPHYSICAL, pseudo_inertia
from trees import named_tree

import jrbd
from jrbd._identification import log as log_module

EVERYTHING = ("inertia", "armature", "damping", "friction")
PANDA = jrbd.robots.panda()
LOADED = PANDA.with_payload("panda_hand_tcp", 1.5, [0.02, -0.03, 0.05])


def logged(robot, samples=2000, noise=0.0, seed=0, speed=1.0):
    random = np.random.default_rng(seed)
    d, v, a, error = random.normal(size=(4, samples, robot.nv))
    q, v, a = np.array(jrbd.integrate(robot, jrbd.neutral(robot), d)), speed * v, speed * a
    return q, v, a, np.array(jrbd.inverse_dynamics(robot, q, v, a, passive=True)) + noise * error


def assert_physical(robot):
    assert min(np.linalg.eigvalsh(pseudo_inertia(p))[0] for p in robot.inertia) > 0
    assert min(robot.armature.min(), robot.damping.min(), robot.friction.min()) >= 0


def test_recovers_every_leaf_of_every_tree_with_x64_off(case):
    true = case.robot
    nominal = true.replace(inertia=0.7 * true.inertia[::-1], armature=0, damping=1, friction=0)
    log = logged(true, 300)
    with jax.enable_x64(False):
        fitted, residual, std = jrbd.identify(nominal, *log, fit=EVERYTHING)
    assert residual.shape == (true.nv,) and residual.max() < 1e-7
    assert std.shape == jrbd.base_parameters(true).columns.shape and np.isfinite(std).all()
    assert all(leaf.dtype == np.float64 for leaf in jax.tree.leaves(fitted))
    assert_physical(fitted)
    assert_close((fitted.damping, fitted.friction), (true.damping, true.friction), 1e-7)
    assert_close(logged(fitted, 300, seed=1), logged(true, 300, seed=1), 1e-7)


@pytest.mark.parametrize("bodies", ["panda_hand_tcp", ["panda_link7", 6], np.array([6])])
def test_weighs_a_payload_and_leaves_the_rest_alone(bodies):
    fitted, residual, _ = jrbd.identify(PANDA, *logged(LOADED, noise=0.5), bodies=bodies)
    assert fitted.inertia[6, 0] - PANDA.inertia[6, 0] == pytest.approx(1.5, rel=0.01)
    assert residual == pytest.approx(0.5, rel=0.1)
    np.testing.assert_array_equal(fitted.inertia[:6], PANDA.inertia[:6])
    np.testing.assert_array_equal(fitted.damping, PANDA.damping)


def test_standard_errors_match_the_scatter_under_unequal_noise():
    (q, v, a, tau), noise = logged(LOADED, 500), np.geomspace(0.02, 0.002, 7)
    columns, projection = jrbd.base_parameters(PANDA)
    Y = np.asarray(jrbd.inverse_dynamics_regressor(PANDA, q, v, a))[..., columns]
    tau = tau + noise * np.random.default_rng(1).normal(size=tau.shape)
    for weights in (np.ones(7), noise**-2):
        gain = np.linalg.pinv((Y * np.sqrt(weights)[:, None]).reshape(-1, 43))
        expected = np.linalg.norm(gain * np.tile(noise * np.sqrt(weights), 500), axis=1)
        fitted, _, std = jrbd.identify(PANDA, q, v, a, tau, weights=weights, prior=0.01)
        np.testing.assert_allclose(std, expected, rtol=0.1)
        assert (abs(projection @ (fitted.inertia - LOADED.inertia).ravel()) < 4 * std).all()


def test_what_the_data_cannot_see_stays_and_is_uncertain():
    assert_close(jrbd.identify(PANDA, *logged(PANDA), fit=EVERYTHING).robot, PANDA, 2e-5)
    # At rest, the torques tell nothing of the first link, which turns about the vertical.
    still, moving = (jrbd.identify(PANDA, *logged(LOADED, noise=0.01, speed=s), fit=EVERYTHING[::2]) for s in (0, 1))
    assert_close((still.robot.inertia[0], still.robot.damping), (PANDA.inertia[0], PANDA.damping), 1e-6)
    assert still.residual.max() < 0.011 and still.std[0] > 10 * moving.std[0]


def test_a_stronger_prior_stays_nearer():
    log = logged(LOADED, 200, noise=1.0)
    moves = [abs(jrbd.identify(PANDA, *log, prior=p).robot.inertia - PANDA.inertia).max() for p in (1, 1e4, 1e10)]
    assert moves[0] > moves[1] > 1e-3 > moves[2]


def test_unphysical_bodies_come_back_physical():
    nominal = PANDA.replace(inertia=np.array(list(UNPHYSICAL.values())), damping=-1)
    fitted, residual, _ = jrbd.identify(nominal, *logged(LOADED, noise=0.01), fit=EVERYTHING)
    assert_physical(fitted)
    assert residual.max() < 0.011


@pytest.mark.parametrize("prior", [0, 4])
def test_impossible_data_give_a_physical_robot(prior):
    q, v, a, tau = logged(LOADED.replace(friction=1))
    with pytest.warns(jrbd.DataWarning, match="The fit is poor"):
        fitted, residual, _ = jrbd.identify(PANDA, q, v, a, -tau, fit=EVERYTHING, prior=prior)
    assert_physical(fitted)
    assert residual.max() > 1


def test_passive_torques_act_unless_turned_off():
    robot = PANDA.replace(damping=2, friction=1, stiffness=3)
    q, v, a, tau = logged(robot)
    assert jrbd.identify(robot, q, v, a, tau).residual.max() < 1e-6
    assert jrbd.identify(robot, q, v, a, jrbd.inverse_dynamics(robot, q, v, a), passive=False).residual.max() < 1e-6
    assert_close(jrbd.identify(robot.replace(friction=0), q, v, a, tau, fit="friction").robot, robot, 1e-7)


def test_notices_a_log_without_passive_torques():
    robot = PANDA.replace(damping=0.5)
    log = logged(LOADED, noise=0.01)
    with pytest.warns(jrbd.DataWarning, match="fit better without"):
        result = jrbd.identify(robot, *log, bodies=6)
    assert_close(result, jrbd.identify(robot, *log, bodies=6, passive=False))
    assert result.residual.max() < 0.011 and jrbd.identify(robot, *log, bodies=6, passive=True).residual.min() > 0.4


@pytest.mark.filterwarnings("error::jrbd.DataWarning")
@pytest.mark.parametrize("seed", range(4))
def test_rounding_error_is_no_evidence_against_passive_torques(seed):
    poses = logged(LOADED, seed=seed, speed=0)
    assert jrbd.identify(PANDA.replace(damping=0.5), *poses, bodies=6).residual.max() < 1e-6


@pytest.mark.parametrize("spoilt", [np.s_[:, 2], np.s_[:100], np.s_[:100, 2]])
def test_zero_weights_leave_torques_out(spoilt):
    (q, v, a, tau), weights = logged(LOADED), np.ones((2000, 7))
    tau[spoilt], weights[spoilt] = 1000, 0
    weights = weights[0] if spoilt == np.s_[:, 2] else weights[:, 0] if spoilt == np.s_[:100] else weights
    fitted, residual, _ = jrbd.identify(PANDA, q, v, a, tau, bodies=6, weights=weights)
    assert_close(fitted.inertia, LOADED.inertia, 1e-7)
    assert residual[2] > 100


@pytest.mark.filterwarnings("error")
def test_a_joint_without_a_sensor_may_hold_nan():
    q, v, a, tau = logged(LOADED, 500)
    tau[:, 0], tau[:9, 1] = np.nan, 1e300
    fitted, residual, _ = jrbd.identify(PANDA, q, v, a, tau, bodies=6, weights=[0, 0, 1, 1, 1, 1, 1])
    assert_close(fitted.inertia, LOADED.inertia, 1e-7)
    assert np.isnan(residual[0]) and residual[1:].max() < 1e-6


def with_one_wild(log, which, value):
    log = [x.copy() for x in log]
    log[which][7, 3] = value
    return log


@pytest.mark.parametrize(
    ("spoil", "options"),
    [
        (lambda *log: log, dict(bodies=2)),
        (lambda *log: log, dict(prior=1e300)),
        (lambda q, v, a, tau: (np.degrees(q), v, a, tau), {}),
        (lambda q, v, a, tau: (q, v, a, tau + np.sign(v)), {}),
        (lambda q, v, a, tau: (q, v, a, tau + 1), {}),
        (lambda *log: with_one_wild(log, 3, 1e11), {}),
        (lambda *log: with_one_wild(log, 2, 1e5), {}),
    ],
    ids=["wrong body", "rigid prior", "degrees", "friction", "offset", "wild torque", "wild acceleration"],
)
def test_a_poor_fit_warns_at_the_caller(spoil, options):
    with pytest.warns(jrbd.DataWarning, match="The fit is poor") as caught:
        jrbd.identify(PANDA, *spoil(*logged(LOADED, 500, noise=0.01)), passive=True, **options)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("samples", "noise"), [(500, 0), (500, 3), (12, 0.1), (5000, 0.01)])
def test_a_fit_that_leaves_only_noise_is_silent(samples, noise):
    assert jrbd.identify(PANDA, *logged(LOADED, samples, noise)).residual.max() < 1.5 * noise + 1e-6


@pytest.mark.filterwarnings("ignore::jrbd.DataWarning", "error::RuntimeWarning")
def test_absurd_numbers_give_a_fit_or_an_error_of_jrbds():
    log = logged(LOADED, 500, noise=0.01)
    for which, name in enumerate(("q", "v", "a", "tau")):
        with pytest.raises(jrbd.Error, match=f"`{name}` holds 1e.200 at sample 7, column 3"):
            jrbd.identify(PANDA, *with_one_wild(log, which, 1e200))
    for scale in (1e6, 1e9, 1e12):
        with contextlib.suppress(jrbd.Error):
            assert np.isfinite(jrbd.identify(PANDA, *log[:3], scale * log[3]).std).all()
    for weight in (1e-300, 1e300):
        assert_close(jrbd.identify(PANDA, *log, weights=weight), jrbd.identify(PANDA, *log))


def test_drops_and_counts_rows_that_are_not_finite(capsys, monkeypatch):
    q, v, a, tau = logged(LOADED, 5000, noise=0.1)
    weights, bad = np.linspace(1, 2, 5000), [3, 2500, 4999]
    expected = jrbd.identify(PANDA, *(np.delete(x, bad, 0) for x in (q, v, a, tau)), weights=np.delete(weights, bad))
    q[3, 0] = v[3, 1] = tau[4999, 6] = np.nan
    a[2500] = np.inf
    monkeypatch.setattr(log_module, "_PROGRESS_SECONDS", 0)
    capsys.readouterr()
    with pytest.warns(jrbd.DataWarning, match="Dropped 3 of 5000 samples"):
        assert_close(jrbd.identify(PANDA, q, v, a, tau, weights=weights), expected)
    assert "4,997 of 4,997 samples (100%)" in capsys.readouterr().err


def test_the_result_does_not_depend_on_the_chunks(monkeypatch):
    log = logged(LOADED, 1000, noise=0.1)
    expected = jrbd.identify(PANDA, *log)
    monkeypatch.setattr(log_module, "_CHUNK_ENTRIES", 1)
    assert_close(jrbd.identify(PANDA, *log), expected, 1e-6)


ZEROS = np.zeros((50, 7))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(v=np.ones((49, 7))), r"`v` has shape \(49, 7\), expected \(50, 7\)"),
        (dict(tau=np.ones((7, 50))), r"`tau` has shape \(7, 50\), expected \(samples, 7\)"),
        (dict(q=np.ones(7)), r"`q` has shape \(7,\)"),
        (dict(a=None), "`a` has dtype object"),
        (dict.fromkeys(["q", "v", "a", "tau"], ZEROS[:0]), "no samples"),
        (dict.fromkeys(["q", "v", "a", "tau"], np.ones((1, 7))), "Too few samples"),
        (dict(tau=ZEROS + np.nan), "All 50 samples hold NaN"),
        (dict(q=ZEROS, v=ZEROS, a=ZEROS), "excite nothing"),
        (dict(v=ZEROS, fit="damping"), "excite nothing"),
        (dict(v=ZEROS, a=ZEROS, bodies=0), "excite nothing"),
        (dict(weights=0), "excite nothing"),
        (dict(weights=np.ones(6)), r"`weights` has shape \(6,\)"),
        (dict(weights=-np.ones(7)), "not negative"),
        (dict(fit=["mass"]), "Unknown leaf to fit 'mass'.*'inertia'"),
        (dict(fit=()), "nothing to fit"),
        (dict(fit="friction", passive=False), "passive=False"),
        (dict(fit="friction", bodies=6), "does not hold 'inertia'"),
        (dict(bodies=["panda_link77"]), "Unknown frame.*panda_link7"),
        (dict(bodies=[7]), "index from 0 to 6"),
        (dict(bodies=[True] * 7), "holds True"),
        (dict(bodies=[]), "`bodies` is empty"),
        (dict(prior=-1), "`prior` is -1"),
        (dict(robot=jrbd.stack([PANDA] * 2)), "takes one robot"),
    ],
)
def test_refuses(changes, message):
    with pytest.raises(jrbd.Error, match=message):
        jrbd.identify(**dict(zip(["q", "v", "a", "tau"], logged(PANDA, 50)), robot=PANDA) | changes)


def test_names_a_sample_that_cannot_be_computed():
    robot = named_tree("floating").robot
    q, v, a, tau = logged(robot, 300)
    q[17] = 0
    with pytest.raises(jrbd.Error, match="sample 17"):
        jrbd.identify(robot, q, v, a, tau)


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark reads its memory from /proc.")
def test_the_benchmark_fits_its_log(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    assert min(importlib.import_module("benchmarks.groups.identification").fit("panda", 5000)) > 0
