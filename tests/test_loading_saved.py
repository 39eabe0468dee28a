"""A URDF or MJCF gives the same robot however it was saved, and wherever it is read."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from loaded_robots import assert_same_robot

import jrbd

URDF = """<robot name="bras">
  <link name="base"/>
  <link name="arm"><inertial><mass value="2.5"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>
  </link>
  <joint name="épaule" type="continuous"><parent link="base"/><child link="arm"/><origin xyz="0 0.5 1"/></joint>
</robot>"""
MJCF = """<mujoco model="bras">
  <worldbody>
    <body name="arm" pos="0 0.5 1"><geom size="0.5" mass="2.5"/>

      <joint name="épaule" axis="0 1 0"/></body>
  </worldbody>
</mujoco>"""
TETRAHEDRON = "v 0 0 0\nv 0.5 0 0\nv 0 2 0\nv 0 0 3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
both_formats = pytest.mark.parametrize("text", [URDF, MJCF], ids=["urdf", "mjcf"])


def declared(encoding, text):
    return f'<?xml version="1.0" encoding="{encoding}"?>{text}'


def on_root(text, attributes):
    return text.replace(">", f" {attributes}>", 1)


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: declared("UTF-16", text).encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-16 that declares UTF-8": lambda text: declared("UTF-8", text).encode("utf-16"),
    "UTF-8 that declares UTF-16": lambda text: declared("UTF-16", text).encode(),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Latin-1": lambda text: declared("ISO-8859-1", text).encode("latin-1"),
    "Windows-1252 declared late": lambda text: ("\n<!-- € -->" + declared("windows-1252", text)).encode("cp1252"),
    "GBK": lambda text: declared("GBK", text).encode("gbk"),
    "late declaration": lambda text: f'\n<!-- a -- b -->\n<?xml version="1.0"?>{text}'.encode(),
    "Latin-1 comment": lambda text: b"<!-- \xe9 -->" + text.encode(),
    "character references": lambda text: text.encode("ascii", "xmlcharrefreplace"),
    "document type": lambda text: f'<!DOCTYPE robot SYSTEM "robot.dtd">{text}'.encode(),
    "padding": lambda text: text.encode() + b"\n\x1a\0\0",
    "namespace": lambda text: on_root(text, 'xmlns="urn:robot"').encode(),
    "schema": lambda text: on_root(text, 'xmlns:xsi="urn:schema" xsi:schemaLocation="a b"').encode(),
    "prefix": lambda text: re.sub(r"<(/?)", r"<\1u:", text).encode(),
    "prefix on some": lambda text: re.sub(
        r"<(/?)(?=joint)", r"<\1u:", on_root(text, 'xmlns="urn:robot" xmlns:u="urn:robot"')
    ).encode(),
    "prefix on attributes": lambda text: re.sub(r"(</?| (?=\w+=))", r"\1u:", text).encode(),
    "single quotes": lambda text: text.replace('"', "'").encode(),
    "no space between attributes": lambda text: re.sub(r'" (\w)', r'"\1', text).encode(),
    "bare ampersand": lambda text: text.replace(">", '><cad:note by="R&D"/>', 1).encode(),
}


@both_formats
@pytest.mark.parametrize("how", SAVED)
def test_a_file_gives_the_same_robot_however_it_is_saved(how, text, tmp_path):
    path = tmp_path / "機械 arm (2)" / "ARM.URDF"
    path.parent.mkdir()
    path.write_bytes(SAVED[how](text))
    assert_same_robot(jrbd.load(path), jrbd.load(text))


@both_formats
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda text: text.encode("latin-1"), "line 5.*encoding"),
        (lambda text: declared("Klingon", text).encode(), "cannot be read as Klingon"),
        (lambda text: text.encode("utf-16")[:-1], "utf-16|encoding"),
        (lambda text: ('<!DOCTYPE r SYSTEM "r.dtd">' + text.replace("0.5", "0.&d;5")).encode(), "undefined entity"),
        (lambda text: re.sub(r"<(/?)", r"<\1u:", on_root(text, 'a="1" u:a="2"')).encode(), "attribute twice"),
        (lambda text: 2 * text.encode(), "junk after"),
    ],
)
def test_what_is_ambiguous_is_refused(save, cause, text, tmp_path):
    (tmp_path / "arm.xml").write_bytes(save(text))
    with pytest.raises(jrbd.ModelError, match=cause):
        jrbd.load(tmp_path / "arm.xml")


IN_A_LOCALE = """
import locale, os, sys
import jrbd

locale.setlocale(locale.LC_ALL, "")
for folder in sys.argv[2:]:
    for name, mass in (("arm.urdf", 2.5), ("arm.xml", 500)):
        robot = jrbd.load(os.path.join(folder, name))
        assert robot.joint_names == ("\\xe9paule",) and abs(robot.inertia[0, 0] - mass) < 1e-3
        assert robot.geometry.joint_positions.tolist() == [[0, 0.5, 1]]
        assert os.path.isfile(robot.visuals[0].file)
assert locale.localeconv()["decimal_point"] == sys.argv[1]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are any bytes")
@pytest.mark.parametrize(("name", "point"), [("C", "."), ("de_DE.ISO-8859-1", ",")])
def test_names_and_numbers_are_read_alike_in_any_locale(name, point, tmp_path):
    if name != "C":
        source, _, encoding = name.partition(".")
        command = ["localedef", "-i", source, "-f", encoding, tmp_path / name]
        if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip(f"`localedef` cannot make {name}")
    visual = '<visual><geometry><mesh filename="pièces/coque é.obj"/></geometry></visual></link>'
    assets = '<compiler meshdir="pièces"/><asset><mesh file="coque é.obj"/></asset><worldbody>'
    files = {
        "arm.urdf": URDF.replace("</link>", visual),
        "arm.xml": '<mujoco><include file="pièces/機械.xml"/></mujoco>',
        "pièces/機械.xml": MJCF.replace("<worldbody>", assets).replace(
            'size="0.5" mass="2.5"', 'type="mesh" mesh="coque é"'
        ),
        "pièces/coque é.obj": TETRAHEDRON,
    }
    folders = [tmp_path / os.fsdecode("bras é".encode(encoding)) for encoding in ("utf-8", "latin-1")]
    for folder in folders:
        for file, text in files.items():
            (path := folder / os.fsdecode(file.encode())).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    settings = {"LC_ALL": name, "LOCPATH": str(tmp_path), "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", IN_A_LOCALE, point, *folders], env=os.environ | settings, check=True)
