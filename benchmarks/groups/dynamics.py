"""The core algorithms, against every peer."""

import functools

import jax
import mujoco as mj
import numpy as np

import jrbd
from benchmarks.harness.comparison import compare
from benchmarks.harness.generated import generated_c
from benchmarks.harness.libraries import batched, chained, frax, mjx, mujoco, pinocchio, pinocchio_batched
from benchmarks.harness.peer_dynamics import frax_forward, frax_inverse, mjx_forward, mjx_inverse


def gradient(function):
    """The gradient of the sum of `function(model, q, v, tau)` in `q`, `v` and `tau`."""
    return jax.grad(lambda *arguments: function(*arguments).sum(), (1, 2, 3))


def _without_q(gradients):
    """Each library has its own coordinates for a derivative in `q`."""
    return gradients[1:]


def _column_sums(jacobians):
    return [jacobian.sum(0) for jacobian in _without_q(jacobians)]


def _symmetric(upper):
    return np.triu(upper) + np.triu(upper, 1).T


def _mujoco_rne(model, data):
    """Only the stages that inverse dynamics needs: `mj_inverse` would also factor the mass matrix."""
    mj.mj_kinematics(model, data)
    mj.mj_comPos(model, data)
    mj.mj_comVel(model, data)
    mj.mj_rne(model, data, 1, data.qfrc_inverse)


def _mujoco_crb(model, data):
    mj.mj_kinematics(model, data)
    mj.mj_comPos(model, data)
    mj.mj_makeM(model, data)


def _mujoco_mass_matrix(model, data):
    columns = np.zeros((model.nv, model.nv))
    for column, unit in zip(columns, np.eye(model.nv)):
        mj.mj_mulM(model, data, column, unit)
    return columns


@functools.cache
def _identity_and_result(size):
    return np.eye(size), np.zeros((size, size))


def _mujoco_minv(model, data):
    identity, result = _identity_and_result(model.nv)
    _mujoco_crb(model, data)
    mj.mj_factorM(model, data)
    mj.mj_solveM(model, data, result, identity)
    return result


ROWS = {
    "`inverse_dynamics`": [
        batched(jrbd.inverse_dynamics),
        pinocchio_batched("rneaInParallel"),
        generated_c("rnea"),
        mujoco(_mujoco_rne, read=lambda model, data: data.qfrc_inverse + model.dof_armature * data.qacc),
        mjx(mjx_inverse),
        frax(frax_inverse),
    ],
    "`forward_dynamics`": [
        batched(jrbd.forward_dynamics),
        pinocchio_batched("abaInParallel"),
        generated_c("aba"),
        mujoco(mj.mj_forward, read=lambda _, data: data.qacc),
        mjx(mjx_forward),
        frax(frax_forward),
    ],
    "`crba`": [
        batched(jrbd.crba, arity=1, states=1024),
        pinocchio("crba", arity=1, read=_symmetric),
        mujoco(_mujoco_crb, read=_mujoco_mass_matrix),
    ],
    "`minv`": [
        batched(jrbd.minv, arity=1, states=1024),
        pinocchio("computeMinverse", arity=1, read=_symmetric),
        mujoco(_mujoco_minv, read=_mujoco_minv),
    ],
    "`grad` of `forward_dynamics`": [
        batched(gradient(jrbd.forward_dynamics), read=_without_q),
        pinocchio("computeABADerivatives", read=_column_sums),
        mjx(gradient(mjx_forward), read=_without_q),
        frax(gradient(frax_forward), read=_without_q),
    ],
    "one state inside `scan`": [chained(jrbd.forward_dynamics), pinocchio_batched("abaInParallel"), generated_c("aba")],
}

run = functools.partial(compare, ROWS)
