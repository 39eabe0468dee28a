"""Rigid-body dynamics in JAX, on compiled kernels."""

import importlib as _importlib
import typing as _typing

from jrbd import robots, spatial
from jrbd._building.builder import Builder
from jrbd._collision.distances import Distances, clearance, distances
from jrbd._collision.obstacles import Obstacles
from jrbd._collision.spheres import with_spheres
from jrbd._compiler.capture import capture
from jrbd._compiler.export.export import export
from jrbd._compiler.fuse import fuse
from jrbd._constraints.rigid.dynamics import (
    ConstrainedDynamics,
    ImpulseDynamics,
    constrained_dynamics,
    impulse_dynamics,
)
from jrbd._constraints.rigid.gradient import ConstrainedDynamicsGradient, constrained_dynamics_gradient
from jrbd._constraints.rigid.residuals import (
    Projection,
    constraint_error,
    friction_cone_residual,
    project_configuration,
)
from jrbd._dynamics.centroidal import CenterOfMass, Centroidal, ccrba, cmm_time_variation, com, dccrba
from jrbd._dynamics.energy import Energy, energy
from jrbd._dynamics.equations import (
    forward_dynamics,
    generalized_gravity,
    inverse_dynamics,
    nonlinear_effects,
)
from jrbd._dynamics.first_order import (
    ForwardDynamicsGradient,
    InverseDynamicsGradient,
    coriolis_matrix,
    forward_dynamics_gradient,
    inverse_dynamics_gradient,
)
from jrbd._dynamics.mass import crba, minv, osc_inertia
from jrbd._dynamics.regressors import (
    EnergyRegressors,
    energy_regressors,
    forward_dynamics_parameter_gradient,
    forward_dynamics_wrt_params,
    inverse_dynamics_regressor,
    inverse_dynamics_wrt_params,
)
from jrbd._dynamics.second_order import ForwardDynamicsHessian, InverseDynamicsHessian, fdsva_so, idsva_so
from jrbd._errors import DataWarning, Error, FallbackWarning, ModelError, ModelWarning, StabilityWarning
from jrbd._files.height_fields import load_terrain
from jrbd._files.load import from_mujoco, load
from jrbd._files.save import save
from jrbd._forces.passive import passive_torque
from jrbd._geometry.terrain import Terrain, terrain_height
from jrbd._identification.base import BaseParameters, base_parameters
from jrbd._identification.excitation import Excitation, exciting_trajectory
from jrbd._identification.identify import Identification, identify
from jrbd._identification.identify_log import LogFit, Payload, identify_log
from jrbd._identification.physical import inertia_from_unconstrained, inertia_to_unconstrained
from jrbd._ik.differential import DifferentialIK, differential_ik
from jrbd._ik.solution import InverseKinematics, inverse_kinematics
from jrbd._kinematics.accelerations import frame_acceleration
from jrbd._kinematics.end_effector import (
    end_effector_pose,
    end_effector_pose_gradient,
    end_effector_pose_gradient_runtime,
    end_effector_pose_hessian,
    end_effector_pose_runtime,
)
from jrbd._kinematics.frames import Kinematics, external_force, fk_batched, kinematics
from jrbd._kinematics.jacobians import frame_jacobian, frame_jacobian_dot
from jrbd._kinematics.targets import Target, pose_error
from jrbd._kinematics.visuals import VisualMesh, VisualPoses, visual_mesh, visual_poses, visual_vertices
from jrbd._model.configuration import (
    difference,
    expand_positions,
    expand_velocities,
    integrate,
    interpolate,
    neutral,
    normalize,
    random_configuration,
    reduce_positions,
    reduce_velocities,
)
from jrbd._model.constraint import Constraint
from jrbd._model.conversion import State, convert_state
from jrbd._model.robot import Geometry, Robot
from jrbd._model.shapes import Shape
from jrbd._model.visuals import Visual
from jrbd._moved import keep_earlier_names as _keep_earlier_names
from jrbd._optimal.costs import (
    Cost,
    com_cost,
    frame_cost,
    input_limit_cost,
    joint_limit_cost,
    momentum_cost,
    quadratic_input_cost,
    quadratic_state_cost,
)
from jrbd._optimal.ilqr import ilqr
from jrbd._optimal.iterations import OptimalPlan
from jrbd._optimal.sampling import SampledPlan, mppi
from jrbd._simulation.integrators import integrator, integrator_gradient
from jrbd._simulation.methods import StepGradient
from jrbd._simulation.plant.dynamics import PlantForces, plant_forces
from jrbd._simulation.plant.load import load_plant
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.stack import stack
from jrbd._simulation.stepping import (
    linearize,
    plant_step,
    plant_step_gradient,
    plant_step_hessian,
    rollout,
    state_difference,
    state_integrate,
)
from jrbd._viewer.figure import Figure
from jrbd._viewer.viewer import Viewer

if _typing.TYPE_CHECKING:
    from jrbd import numpy as numpy
    from jrbd import torch as torch
else:

    def __getattr__(name: str) -> _typing.Any:
        """Imports a front end when it is first used."""
        if name in ("numpy", "torch"):
            return _importlib.import_module(f"jrbd.{name}")
        raise AttributeError(f"module 'jrbd' has no attribute {name!r}")


_keep_earlier_names()

rnea = inverse_dynamics
aba = forward_dynamics

__all__ = [
    "BaseParameters",
    "Builder",
    "CenterOfMass",
    "Centroidal",
    "ConstrainedDynamics",
    "ConstrainedDynamicsGradient",
    "Constraint",
    "Cost",
    "DataWarning",
    "DifferentialIK",
    "Distances",
    "Energy",
    "EnergyRegressors",
    "Error",
    "Excitation",
    "FallbackWarning",
    "Figure",
    "ForwardDynamicsGradient",
    "ForwardDynamicsHessian",
    "Geometry",
    "Identification",
    "ImpulseDynamics",
    "InverseDynamicsGradient",
    "InverseDynamicsHessian",
    "InverseKinematics",
    "Kinematics",
    "LogFit",
    "ModelError",
    "ModelWarning",
    "Obstacles",
    "OptimalPlan",
    "Payload",
    "Plant",
    "PlantForces",
    "Projection",
    "Robot",
    "SampledPlan",
    "Shape",
    "StabilityWarning",
    "State",
    "StepGradient",
    "Target",
    "Terrain",
    "Viewer",
    "Visual",
    "VisualMesh",
    "VisualPoses",
    "aba",
    "base_parameters",
    "capture",
    "ccrba",
    "clearance",
    "cmm_time_variation",
    "com",
    "com_cost",
    "constrained_dynamics",
    "constrained_dynamics_gradient",
    "constraint_error",
    "convert_state",
    "coriolis_matrix",
    "crba",
    "dccrba",
    "difference",
    "differential_ik",
    "distances",
    "end_effector_pose",
    "end_effector_pose_gradient",
    "end_effector_pose_gradient_runtime",
    "end_effector_pose_hessian",
    "end_effector_pose_runtime",
    "energy",
    "energy_regressors",
    "exciting_trajectory",
    "expand_positions",
    "expand_velocities",
    "export",
    "external_force",
    "fdsva_so",
    "fk_batched",
    "forward_dynamics",
    "forward_dynamics_gradient",
    "forward_dynamics_parameter_gradient",
    "forward_dynamics_wrt_params",
    "frame_acceleration",
    "frame_cost",
    "frame_jacobian",
    "frame_jacobian_dot",
    "friction_cone_residual",
    "from_mujoco",
    "fuse",
    "generalized_gravity",
    "identify",
    "identify_log",
    "idsva_so",
    "ilqr",
    "impulse_dynamics",
    "inertia_from_unconstrained",
    "inertia_to_unconstrained",
    "input_limit_cost",
    "integrate",
    "integrator",
    "integrator_gradient",
    "interpolate",
    "inverse_dynamics",
    "inverse_dynamics_gradient",
    "inverse_dynamics_regressor",
    "inverse_dynamics_wrt_params",
    "inverse_kinematics",
    "joint_limit_cost",
    "kinematics",
    "linearize",
    "load",
    "load_plant",
    "load_terrain",
    "minv",
    "momentum_cost",
    "mppi",
    "neutral",
    "nonlinear_effects",
    "normalize",
    "osc_inertia",
    "passive_torque",
    "plant_forces",
    "plant_step",
    "plant_step_gradient",
    "plant_step_hessian",
    "pose_error",
    "project_configuration",
    "quadratic_input_cost",
    "quadratic_state_cost",
    "random_configuration",
    "reduce_positions",
    "reduce_velocities",
    "rnea",
    "robots",
    "rollout",
    "save",
    "spatial",
    "stack",
    "state_difference",
    "state_integrate",
    "terrain_height",
    "visual_mesh",
    "visual_poses",
    "visual_vertices",
    "with_spheres",
]
