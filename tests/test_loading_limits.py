"""Descriptions that are very large, or that stand for something very large."""

import contextlib
import copy
import inspect
import json
import pickle
import subprocess
import sys

import pytest
from loaded_robots import assert_same_robot

import jrbd
from jrbd._cli import main

INERTIAL = '<inertial><mass value="2"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>'
BODY = '<body pos="0 0 .1"><joint/><geom size=".1"/>'


def urdf_chain(count, kind="continuous"):
    joint = '<joint name="j{0}" type="{2}"><parent link="l{0}"/><child link="l{1}"/></joint>'
    parts = (f'<link name="l{i + 1}">{INERTIAL}</link>' + joint.format(i, i + 1, kind) for i in range(count))
    return f'<robot><link name="l0"/>{"".join(parts)}</robot>'


def mjcf(bodies="", more=""):
    return f"<mujoco>{more}<worldbody>{bodies}</worldbody></mujoco>"


def mjcf_chain(count):
    return mjcf(BODY * count + "</body>" * count)


def too_large():
    """For each name, a description and what its refusal must say."""
    entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
    doubling = "".join(
        f'<body name="b{i + 1}"><attach body="b{i}" prefix="x"/><attach body="b{i}" prefix="y"/></body>'
        for i in range(30)
    )
    free, visual = BODY + "</body>", '<visual><geometry><sphere radius="1"/></geometry></visual>'
    points = " ".join(f"{i} 0 0" for i in range(50_000))
    return {
        "bytes": ("<robot>" + " " * 2**25, "32 MiB"),
        "entities": (f'<!DOCTYPE robot [{entities}]><robot name="&e12;"/>', "entities are not expanded"),
        "MJCF entities": (f'<!DOCTYPE mujoco [{entities}]><mujoco model="&e12;"/>', "entities are not expanded"),
        "external entity": ('<!DOCTYPE robot [<!ENTITY e SYSTEM "bytes">]><robot>&e;</robot>', "not expanded"),
        "default attributes": ('<!DOCTYPE robot [<!ATTLIST a b CDATA "c">]><robot/>', "DTD is not applied"),
        "comments": ("<robot>" + "<!---->" * 1_000_000, "limit of 1000000"),
        "ampersands": ("<robot>" + "&" * 1_000_000, "limit of 1000000"),
        "attributes": ("<robot " + 'a="" ' * 1_000_001, "attributes, more than the limit"),
        "elements": ("<robot>" + "<a/>" * 200_000, "limit of 200000"),
        "depth": ("<robot>" + "<a>" * 100_000, "deeper than the limit of 1000"),
        "numbers": (urdf_chain(1).replace('value="2"', f'value="{"1 " * 10**6}"'), "over 100 numbers"),
        "joints": (urdf_chain(2001), "limit of 2000"),
        "dofs": (urdf_chain(501, "floating"), "3006 degrees of freedom"),
        "links": (urdf_chain(5000, "fixed"), "5001 links"),
        "visuals": (f'<robot><link name="a">{visual * 10_001}</link></robot>', "10001 visuals"),
        "MJCF depth": (mjcf_chain(497), "deeper than MuJoCo's limit"),
        "MJCF joints": (mjcf(free * 2001), "moving joints passes the limit of 2000"),
        "bodies": (mjcf("<body/>" * 5001), "bodies passes"),
        "geoms": (mjcf('<geom size="1"/>' * 10_001), "geoms and sites passes"),
        "defaults": (mjcf(more="<default/>" * 10_001), "elements besides"),
        "keyframes": (mjcf(free * 100, f"<keyframe>{'<key/>' * 2001}</keyframe>"), "in keyframes"),
        "replicas": (mjcf('<replicate count="99999">' * 3 + "</replicate>" * 3), "copied elements"),
        "own copies": (mjcf('<body name="b0"/>' + doubling), "passes the limit"),
        "cable": (mjcf(f'<composite type="cable" vertex="{points}"/>'), "<composite>.*limit"),
        "flex": (mjcf('<flexcomp name="f" type="grid" count="20 20 20"/>'), "<flexcomp> 'f'.*limit"),
        "height field": (mjcf(more='<asset><hfield nrow="40000" ncol="40000" size="1 1 1 1"/></asset>'), "samples"),
        "mesh": (mjcf(more='<asset><mesh name="m" builtin="supertorus" params="20000 .5 1 1"/></asset>'), "samples"),
        "actuator": (mjcf(more='<actuator><general dyntype="user" actdim="500000000"/></actuator>'), "samples"),
        "includes": (mjcf('<include file="part"/>' * 1001), "limit of 1000 files"),
    }


CAPPED = """
import json, re, resource, sys
import jrbd, mujoco

with open("/proc/self/statm") as pages:
    size = int(pages.read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (size, size))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))  # So that a hang ends.
for name, cause in json.load(sys.stdin).items():
    try:
        jrbd.load(name)
    except jrbd.ModelError as error:
        assert re.search(cause, str(error)) and len(str(error)) < 500, str(error)[:1000]
    else:
        raise AssertionError(f"{name} loads")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_what_passes_a_limit_is_refused_within_half_a_gibibyte(tmp_path):
    causes = {}
    (tmp_path / "part").write_text("<mujoco/>")
    for name, (text, cause) in too_large().items():
        causes[name] = cause
        (tmp_path / name).write_text(text)
    subprocess.run([sys.executable, "-c", CAPPED], input=json.dumps(causes), text=True, cwd=tmp_path, check=True)


@contextlib.contextmanager
def shallow_stack():
    """Room for fewer calls than a chain has joints."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 150)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.parametrize(("chain", "count"), [(urdf_chain, 350), (mjcf_chain, 350), (mjcf_chain, 496)])
def test_a_long_chain_needs_no_recursion(chain, count, tmp_path, capsys):
    jrbd.load(chain(1))  # Imports go deep.
    (path := tmp_path / "chain.xml").write_text(chain(count))
    with shallow_stack():
        robot = jrbd.load(path)
        assert_same_robot(pickle.loads(pickle.dumps(robot)), copy.deepcopy(robot))
        assert main(["info", str(path)]) == 0
    assert robot.nv == count
    assert max(map(len, capsys.readouterr().out.splitlines())) < 100


def test_a_model_may_attach_its_own_parts():
    copies = "".join(f'<body><attach body="leg" prefix="{i}"/></body>' for i in range(20))
    assert jrbd.load(mjcf('<body name="leg"><joint/><geom size="1"/></body>' + copies)).nv == 21
