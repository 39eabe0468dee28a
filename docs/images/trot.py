"""Draws the README's Go2 from a run of `examples/mpc_trot.py`'s controller: `python docs/images/trot.py`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import mujoco
import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from PIL import Image
from scipy.spatial.transform import Rotation

import jrbd

PATH = Path(__file__).with_suffix(".png")
sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import mpc_trot  # noqa: E402

CAMERA = Rotation.from_euler("x", -72, degrees=True).as_matrix() @ [[1, 0.35, 0], [0, 1, 0], [0, 0, 1]]
"""Takes a point in the world to the page's right, the page's top, and towards the reader."""
LIGHT = np.array([0.3, -0.5, 0.8])


def trotted(speed, steps):
    """The configurations of MuJoCo's Go2."""
    model = mpc_trot.scene(load=0)
    plant, data = jrbd.load_plant(model, shapes=mpc_trot.FEET, self_collision=False), mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    plan, qs = np.tile(data.qpos[7:], (mpc_trot.STRIDE, 1)), []
    for step in range(steps):
        data.ctrl, plan = mpc_trot.control(plant, np.concatenate([data.qpos, data.qvel]), plan, step, speed)
        mujoco.mj_step(model, data, round(mpc_trot.DT / model.opt.timestep))
        qs.append(data.qpos.copy())
    return np.array(qs)


def draw_robot(axes, robot, q):
    """Its solids are convex, so it is enough to paint their near faces, from the farthest solid to the nearest."""
    mesh = jrbd.visual_mesh(robot)
    vertices, solids = np.asarray(jrbd.visual_vertices(robot, q, mesh)), np.asarray(mesh.visual_indices)
    shadow = (vertices * [1, 1, 0] @ CAMERA.T)[mesh.faces]
    axes.add_collection(PolyCollection(shadow[..., :2], color="0.88", zorder=0))
    on_page = vertices @ CAMERA.T
    for solid in sorted(set(solids), key=lambda solid: on_page[solids == solid, 2].mean()):
        faces = mesh.faces[solids[mesh.faces[:, 0]] == solid]
        faces = faces[normals(on_page[faces])[:, 2] > 0]
        brightness = 0.65 + 0.35 * normals(vertices[faces]) @ LIGHT
        colors = brightness[:, None] * mesh.colors[faces[:, 0], :3]
        axes.add_collection(PolyCollection(on_page[faces][..., :2], color=colors, linewidth=0.3, zorder=2))


def normals(triangles):
    across = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return across / np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-12)


def main():
    robot, qs = jrbd.robots.go2(), trotted(speed=1.0, steps=176)[40:]
    qs[:, 3:7] = np.roll(qs[:, 3:7], -1, 1)  # MuJoCo's quaternions are wxyz, and the built-in robot's xyzw.
    figure, axes = plt.subplots(figsize=(10, 1.9), layout="constrained")
    feet = np.asarray(jrbd.fk_batched(robot, qs, mpc_trot.FEET))[..., :3].swapaxes(0, 1)
    axes.add_collection(LineCollection(list((feet @ CAMERA.T)[..., :2]), colors=["C0", "C1", "C1", "C0"], zorder=1))
    for q in qs[::45]:
        draw_robot(axes, robot, q)
    axes.set(aspect="equal", xmargin=0.01)
    axes.autoscale()
    axes.axis("off")
    figure.savefig(PATH, dpi=130)
    Image.open(PATH).convert("RGB").quantize(128).save(PATH, optimize=True)


if __name__ == "__main__":
    main()
