"""Inverse and forward dynamics of one state in MJX and frax, for the CPU and the GPU benchmarks alike."""

import numpy as np


def mjx_inverse(context, q, v, a):
    module, model, data = context
    data = data.replace(qpos=q, qvel=v, qacc=a)
    for stage in (module.kinematics, module.com_pos, module.com_vel):
        data = stage(model, data)
    return module.rne(model, data, flg_acc=True).qfrc_bias + model.dof_armature * a


def mjx_forward(context, q, v, tau):
    module, model, data = context
    return module.forward(model, data.replace(qpos=q, qvel=v, qfrc_applied=tau)).qacc


def frax_inverse(model, q, v, a):
    return model.rnea(q, v, a, np.array([0, 0, 9.81, 0, 0, 0]), None)


def frax_forward(model, q, v, tau):
    return model.forward_dynamics(q, v, tau, None)
