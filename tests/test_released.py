"""Programs written against release 0.1.0 keep working, and the files that it wrote open whole."""

import inspect
import json
import pickle
import pickletools

import equinox as eqx
import jax
import numpy as np
import pytest
import released
from checks import assert_close

import jrbd

FOLDER = released.STORED / "0.1.0"
FACTS = json.loads((FOLDER / "robots.json").read_text(encoding="utf-8"))
INTERFACE = json.loads((FOLDER / "interface.json").read_text(encoding="utf-8"))
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY.name, inspect.Parameter.POSITIONAL_OR_KEYWORD.name)


@pytest.fixture(scope="module")
def present():
    pytest.importorskip("torch")
    return released.interface()


@pytest.fixture(scope="module")
def rebuilt():
    return released.robots()


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("group", ["names", "bases", "options"])
def test_no_name_is_gone(present, group):
    for owner, names in INTERFACE[group].items():
        assert set(names) <= set(present[group][owner]), owner


def test_named_tuples_keep_their_fields(present):
    """One more field would break every program that unpacks them."""
    assert {name: present["fields"][name] for name in INTERFACE["fields"]} == INTERFACE["fields"]


def test_every_released_call_means_what_it_did(present):
    for function, before in INTERFACE["signatures"].items():
        now = present["signatures"][function]
        for place, (name, kind, default) in enumerate(before):
            if kind.startswith("VAR_"):
                assert kind in [each[1] for each in now], function
                continue
            matches = [(i, *each) for i, each in enumerate(now) if each[0] == name]
            assert matches, f"{function} has lost `{name}`"
            new_place, _, new_kind, new_default = matches[0]
            # A step's `method` of None is a plant's own, and for a robot the default that it had.
            new_default = repr("semi_implicit_euler") if (name, new_default) == ("method", "None") else new_default
            assert default in ("required", new_default), f"{function} has another default for `{name}`"
            assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), f"{function} takes `{name}` in another way"
            assert kind not in POSITIONAL or new_place == place, f"{function} takes `{name}` in another place"
        required = {name for name, kind, default in now if default == "required" and not kind.startswith("VAR_")}
        assert required <= {name for name, _, _ in before}, f"{function} requires more"


def test_the_pickles_hold_every_class_of_a_robot():
    words = {
        argument for name in FACTS for _, argument, _ in pickletools.genops((FOLDER / f"{name}.pickle").read_bytes())
    }
    assert {"Robot", "Geometry", "Base", "Tree", "Joint", "Frame", "Visual", "Triangles"} <= words


@pytest.mark.parametrize("name", FACTS)
def test_a_pickle_opens_whole(name):
    robot, facts = unpickled(name), dict(FACTS[name])
    expected = facts.pop("computed")
    assert released.described(robot) == facts
    assert_close(released.computed(robot), expected, 1e-12)
    # What has been added to a robot since must have a default that copies take too.
    assert released.described(pickle.loads(pickle.dumps(robot.replace(name=robot.name)))) == facts


def test_a_pickle_remembers_that_its_robot_is_singular():
    with pytest.raises(jrbd.Error, match="singular"):
        jrbd.forward_dynamics(unpickled("singular"), *np.zeros((3, 2)))


@pytest.mark.parametrize("name", FACTS)
def test_a_file_of_leaves_opens_whole(rebuilt, name):
    with (FOLDER / f"{name}.eqx").open("rb") as file:
        robot = eqx.tree_deserialise_leaves(file, jax.tree.map(np.zeros_like, rebuilt[name]))
        assert not file.read()
    assert [leaf.tolist() for leaf in jax.tree.leaves(robot)] == FACTS[name]["leaves"]
    assert_close(released.computed(robot), FACTS[name]["computed"], 1e-12)


def test_pickles_of_classes_that_have_moved_open():
    stored, expected = unpickled("others"), released.others()
    stored["builder"].add_visual("tip", "sphere", 0.1)
    expected["builder"].add_visual("tip", "sphere", 0.1)
    assert released.described(stored.pop("builder").build()) == released.described(expected.pop("builder").build())
    assert {name: type(x) for name, x in stored.items()} == {name: type(x) for name, x in expected.items()}
    assert_close(stored, expected, 1e-12)
    assert jrbd.terrain_height(stored["terrain"], [0.5, 0.0]) == 2
