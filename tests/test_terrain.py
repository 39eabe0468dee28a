"""Terrain, against MuJoCo's rays."""

import jax
import mujoco
import numpy as np
import pytest
from checks import assert_close, assert_differentiable
from PIL import Image

import jrbd

ELEVATION = " ".join(map(str, np.random.default_rng(0).uniform(-3, 5, 20)))
INLINE = f'<hfield name="hills" nrow="4" ncol="5" size="2 1.5 .7 .1" elevation="{ELEVATION}"/>'
GROUND = '<body pos="1 0 .2"><geom type="hfield" hfield="hills" pos="0 -2 .1"/></body>'


def mjcf(assets=INLINE, bodies=GROUND, more=""):
    return f"<mujoco>{more}<asset>{assets}</asset><worldbody>{bodies}</worldbody></mujoco>"


@pytest.mark.parametrize("assets", [INLINE, '<hfield name="hills" file="hills.png" size="2 1.5 .7 .1"/>'])
def test_heights_match_rays(assets, tmp_path):
    random, path = np.random.default_rng(1), tmp_path / "scene.xml"
    (tmp_path / "maps").mkdir()
    Image.fromarray(random.integers(0, 256, (6, 9), np.uint8)).save(tmp_path / "maps/hills.png")
    path.write_text(mjcf(assets, more='<compiler assetdir="maps"/>'))
    model = mujoco.MjModel.from_xml_path(str(path))
    data, xy = mujoco.MjData(model), random.uniform((-1, -3.5), (3, -0.5), (500, 2))
    mujoco.mj_kinematics(model, data)
    down, geom = np.array([0, 0, -1.0]), np.zeros(1, np.int32)
    expected = np.array([5 - mujoco.mj_ray(model, data, np.r_[p, 5], down, None, True, -1, geom) for p in xy])
    for source in (path, model):
        assert_close(jrbd.terrain_height(jrbd.load_terrain(source), xy), expected)


def test_layout_edges_and_slopes():
    terrain = jrbd.Terrain([[0, 1, 2], [10, 11, 12]], (2, 0.5), (1, -1, 100))
    points = [(1, -1), (3, -1), (1, 0), (2, -0.25), (-50, -50), (np.inf, -0.5)]
    assert_close(jrbd.terrain_height(terrain, points), np.array([100, 110, 102, 106.5, 100, 111]))
    assert np.isnan(jrbd.terrain_height(terrain, (np.nan, 0)))
    slopes = jax.vmap(jax.grad(jrbd.terrain_height, 1), (None, 0))(terrain, np.array([(1, -1), (3, 0), (9, -0.7)]))
    assert_close(slopes, np.array([(5, 2), (5, 2), (0, 2)]))


def test_batches_precision_and_derivatives():
    heights, xy = np.random.default_rng(0).normal(size=(2, 3, 4)), np.array([0.7, 0.35])

    def height(heights, spacing, origin, xy):
        return jrbd.terrain_height(jrbd.Terrain(heights, spacing, origin), xy)

    assert_close(height(heights, 0.5, (0, 0), xy), np.array([height(each, 0.5, (0, 0), xy) for each in heights]))
    assert height(heights, 0.5, (0, 0), np.zeros((5, 1, 2), np.float32)).shape == (5, 2)
    assert height(heights, 0.5, (0, 0), np.float32(xy)).dtype == np.float32
    assert_differentiable(height, heights[0], np.array(0.5), np.zeros(2), xy)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, 1], 1), r"`heights` has shape \(2,\)"),
        (([[0, 1]], 1), "at least"),
        (([[0, 1], [np.nan, 0]], 1), "finite"),
        ((np.eye(2), 0), "positive"),
        ((np.eye(2), (1, 1, 1)), "`spacing` has shape"),
        ((np.eye(2), 1, 0), "`origin` has shape"),
    ],
)
def test_a_bad_terrain_is_refused(arguments, cause):
    with pytest.raises(jrbd.Error, match=cause):
        jrbd.Terrain(*arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (mjcf(bodies=""), "no geom that is a height field"),
        ('<robot><link name="a"/></robot>', "no geom that is a height field"),
        (mjcf('<hfield name="hills" file="absent.png" size="1 1 1 1"/>'), "no file .*absent.png"),
        (mjcf(bodies=GROUND.replace("<body", '<body euler="0 0 30"')), "rotated"),
        (mjcf(bodies=GROUND * 2), "several.*'hills', 'hills_1'"),
    ],
    ids=["unused", "urdf", "missing", "rotated", "several"],
)
def test_what_makes_no_terrain_is_refused(text, cause):
    with pytest.raises(jrbd.Error, match=cause):
        jrbd.load_terrain(text)


def test_a_height_field_is_chosen_by_name_and_needs_no_meshes():
    bodies = (
        '<geom name="far" type="hfield" hfield="hills" pos="9 0 0"/><body><joint/><geom type="mesh" mesh="a"/></body>'
    )
    text = mjcf(INLINE + '<mesh file="a.stl"/>', GROUND + bodies)
    assert jrbd.load_terrain(text, "far").origin.tolist() == [7, -1.5, 0]
    with pytest.raises(jrbd.Error, match="Unknown height field 'near'"):
        jrbd.load_terrain(text, "near")
