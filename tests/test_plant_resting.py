"""Where jrbd chooses its own points of contact, things come to rest as in MuJoCo, and stay still."""

import mujoco
import numpy as np
import pytest
from scenes import compiled, data_at, quiet_plant, state_of

import jrbd

STEPS = 1000


def settled(model, starts):
    """Our last states and MuJoCo's, from these configurations."""
    plant = quiet_plant(model)
    xs = plant.state(starts)
    ours = np.asarray(jrbd.rollout(plant, xs, np.zeros((STEPS, 0)), 0.002))
    assert abs(ours[:, -200:, : model.nq] - ours[:, -1:, : model.nq]).max() < 2e-4, "it jitters or sinks"
    theirs = []
    for x in xs:
        data = data_at(model, x)
        mujoco.mj_step(model, data, STEPS)
        theirs.append(state_of(data))
    return ours[:, -1], np.array(theirs)


def pose(position, euler=(0, 0, 0)):
    quaternion = np.zeros(4)
    mujoco.mju_euler2Quat(quaternion, np.array(euler, float), "XYZ")
    return [*position, *quaternion]


def test_boxes_on_boxes():
    model = compiled("""<mujoco><worldbody><geom type="box" size=".1 .1 .1"/>
    <body><freejoint/><geom type="box" size=".1 .1 .05"/></body>
    <body><freejoint/><geom type="box" size=".3 .04 .03"/></body></worldbody></mujoco>""")
    starts = [
        pose([0, 0, 0.15]) + pose([0, 0, 0.23]),
        pose([0, 0, 0.16], [0, 0, np.pi / 4]) + pose([0.02, 0, 0.27], [0, 0, 0.3]),
        pose([0.04, 0.02, 0.17], [0.1, 0.05, 0.4]) + pose([0, 0, 0.29], [np.pi / 2, 0.05, 1]),
    ]
    ours, theirs = settled(model, starts)
    assert abs(ours - theirs)[:, [2, 9]].max() < 1e-3


def test_a_plank_and_a_capsule_across_two_ridges():
    model = compiled("""<mujoco><worldbody><geom type="box" size=".05 .5 .05" pos="-.1 0 0" euler="0 45 0"/>
    <geom type="box" size=".05 .5 .05" pos=".1 0 0" euler="0 45 0"/><geom type="box" size=".1 .1 .1" pos="1 0 0"/>
    <body><freejoint/><geom type="box" size=".3 .05 .02"/></body>
    <body><freejoint/><geom type="capsule" size=".03 .2" zaxis="1 0 0" condim="6" friction="1 .01 .01"/></body>
    </worldbody></mujoco>""")
    plank = pose([0, 0.2, 0.1], [0, 0.02, 0.2])
    ours, theirs = settled(model, [plank + pose([0, -0.2, 0.11]), plank + pose([1.03, 0, 0.14], [0, 0.05, 0.3])])
    assert abs(ours - theirs)[:, [2, 9]].max() < 1e-3


def test_a_mesh_on_a_plane():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    drum = [[0.1 * np.cos(angle), 0.07 * np.sin(angle), z] for angle in angles for z in (-0.04, 0.04)]
    model = compiled(f"""<mujoco><asset><mesh name="drum" vertex="{" ".join(map(str, np.ravel(drum)))}"/></asset>
    <worldbody><geom type="plane" size="1 1 1"/><body><freejoint/><geom type="mesh" mesh="drum"/></body></worldbody>
    </mujoco>""")
    ours, theirs = settled(model, [pose([0, 0, 0.04]), pose([0, 0, 0.1], [0.3, 0.2, 1]), pose([0, 0, 0.1], [3, 0, 0])])
    assert abs(ours - theirs)[:, 2].max() < 1e-3


@pytest.mark.parametrize(
    "geom", ['size=".06"', 'type="capsule" size=".04 .1" zaxis="1 0 0"', 'type="box" size=".1 .08 .04"']
)
def test_shapes_on_terrain(geom):
    # A plateau, with a groove along x, and two ridges along y.
    heights = np.full((21, 21), 0.5)
    heights[5], heights[14:20, [9, 10]] = 0, 1
    model = compiled(f"""<mujoco><asset>
    <hfield name="hills" nrow="21" ncol="21" size="1 1 .06 .1" elevation="{" ".join(map(str, heights[::-1].ravel()))}"/>
    </asset><worldbody><geom type="hfield" hfield="hills"/>
    <body><freejoint/><geom {geom} condim="6" friction="1 .02 .02"/></body></worldbody></mujoco>""")
    places = [[0.03, 0.02, 0.1], [0, 0, 0.1], [0.21, -0.5, 0.1], [-0.05, 0.63, 0.13]]
    ours, theirs = settled(model, [pose(place) for place in places])
    assert abs(ours - theirs)[:, 2].max() < 1e-3
