"""Damaged files give a sound robot or a `ModelError`, and nothing else.

For a longer run, give the number of files of each kind: `python tests/test_loading_fuzz.py 10000`.
"""

import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from loaded_robots import INPUTS, load_quietly

import jrbd

VALUES = (
    *("", " ", "0", "0 0 0", "0 0 0 0", "-1", "1e30", "1e308", "1e-320 0 0", "1e29 1e29 1e29", "nan", "-inf", "1,5"),
    *("١", "0x10", "9" * 400, "fixed", "free", "floating", "planar", "spherical", "world", "root_joint", "${x}"),
    *("&#0;", "&#10;", "&x;", "package://", "file://", "~nobody/a", "a/" * 3000, "機械"),
)
ELEMENTS = (
    '<visual><origin rpy="1 2 3"/><geometry><mesh filename="package://a/b.stl" scale="1 1 1"/></geometry></visual>',
    '<visual><geometry><box size="1 2 3"/></geometry><material name="m"><color rgba="1 0 0 1"/></material></visual>',
    '<origin quat_xyzw="0 0 1 1"/>',
    '<dynamics damping="1" friction="1"/>',
)
MARKUP = (b"<", b">", b"/>", b"<!--", b"<![CDATA[", b"<?", b"<!DOCTYPE a [", b'"', b"&", b":", b"\0", b"\xff\xfe")


def with_other_values(text, generator):
    text = text.replace("</link>", generator.choice(ELEMENTS) + "</link>", 1)
    tokens = re.split(r'"([^"]*)"', text)
    for _ in range(generator.randint(1, 2)):
        tokens[generator.randrange(1, len(tokens), 2)] = generator.choice(generator.choice([VALUES, tokens[1::2]]))
    return '"'.join(tokens).encode()


def with_other_elements(text, generator):
    """Elements and attributes are lost, doubled or put in another's place."""
    pattern = generator.choice([r"<[^<>]*/>", r"<(?:link|joint|inertial) ?[^/>]*>.*?</\w+>", r' \w+="[^"]*"'])
    tokens = re.split(f"({pattern})", text, flags=re.DOTALL)
    for i in generator.sample(range(1, len(tokens), 2), min(2, len(tokens) // 2)):
        tokens[i] = generator.choice(["", tokens[i] * 2, generator.choice(tokens[1::2]), generator.choice(ELEMENTS)])
    return "".join(tokens).encode()


def with_other_bytes(text, generator):
    data = text.encode(generator.choice(["utf-8", "utf-8", "utf-16"]))
    start = generator.randrange(len(data))
    insert = generator.choice([b"", generator.randbytes(1), generator.choice(MARKUP)])
    return data[:start] + insert + data[start + generator.choice([0, 1, 1, 20, len(data)]) :]


DAMAGES = (with_other_values, with_other_elements, with_other_bytes)


def fuzz(damage, pattern, count, folder):
    """How many of the damaged files load. The last one tried stays in `folder`."""
    generator, path, loaded = random.Random(count), folder / "damaged.xml", 0
    texts = [sample.read_text("utf-8") for sample in sorted(INPUTS.glob(f"accept/{pattern}"))]
    for _ in range(count):
        path.write_bytes(damage(generator.choice(texts), generator))
        with warnings.catch_warnings(action="error"):
            try:
                robot = load_quietly(path, floating=generator.random() < 0.3, mimic=generator.random() < 0.8)
            except jrbd.ModelError as error:
                assert str(error).startswith(f"{path}: ")
                continue
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((robot, robot.geometry)))
        assert (robot.lower <= robot.upper).all()
        loaded += 1
    return loaded


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(("pattern", "count"), [("*.urdf", 300), ("*.xml", 100)])
def test_damaged_files_load_or_raise_a_model_error(damage, pattern, count, tmp_path):
    assert 0 < fuzz(damage, pattern, count, tmp_path) < count


if __name__ == "__main__":
    print("Writing to", folder := Path(tempfile.mkdtemp()))
    for damage in DAMAGES:
        for pattern in ("*.urdf", "*.xml"):
            print(damage.__name__, pattern, fuzz(damage, pattern, int(sys.argv[1]), folder), "load", flush=True)
