"""`jrbd identify`, on logs as users save them."""

import re
from pathlib import Path

import numpy as np
import pytest
from test_identify_log import ARM, JOINTS, MASS, STEP, T, logged, waves

import jrbd
from jrbd._cli import main

BY_NAME = ["time", *(f"{joint}_{word}" for word in ("position", "effort") for joint in JOINTS)]
NUMBERED = ["t", "q1", "q2", "q3", "tau1", "tau2", "tau3"]
TABLE = np.round(np.column_stack(logged(T[:1500])), 6)


def csv(names=BY_NAME, table=TABLE, delimiter=","):
    return "\n".join(delimiter.join(map(str, row)) for row in [names, *table.tolist()] if row) + "\n"


def scaled(t=1, q=1):
    return TABLE * [t, q, q, q, 1, 1, 1]


@pytest.fixture
def identify(tmp_path, capsys):
    """Runs the command on a log's text. Returns the status, and all that it printed."""
    jrbd.save(ARM, tmp_path / "arm.urdf")

    def run(text, *options):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(
            ["identify", str(tmp_path / "arm.urdf"), str(tmp_path / "log.csv"), "--payload", "tool", *options]
        )
        return status, "".join(capsys.readouterr())

    return run


def weighed(output):
    return re.search(r"mass \(kg\) +(\S+ \+- \S+)", output)[1]


WITH_OTHERS = np.column_stack([TABLE[:, ::-1], TABLE[:, 1:4] * 2, TABLE[:, 1:4] + 1])
OTHERS = [*(f"{joint} velocity" for joint in JOINTS), *(f"{joint} desired position" for joint in JOINTS)]
SAME_LOGS = {
    "semicolons, capitals and blank rows": [
        csv([name.upper() for name in BY_NAME], delimiter=";").replace("\n", "\r\n;;\r\n", 9)
    ],
    "other order and more columns": ["\ufeff" + csv([*BY_NAME[::-1], *OTHERS], WITH_OTHERS).replace("\n", ",note\n")],
    "numbered out of order": [csv(NUMBERED[::-1], TABLE[:, ::-1], "\t")],
    "savetxt": ["# " + csv(NUMBERED, delimiter=" ")],
    "no header": [csv([])],
    "units in the header": [
        csv(["Time (ms)", "q1 [°]", "q2_deg", "q3 (deg)", *NUMBERED[4:]], scaled(1000, 180 / np.pi))
    ],
    "mN m": [csv([*NUMBERED[:6], "tau3 (mNm)"], TABLE * [1, 1, 1, 1, 1, 1, 1000])],
    "units as options": [csv(table=scaled(1000, 180 / np.pi)), "--degrees", "--time-unit", "ms"],
    "title and decimal commas": ["Run 7\n" + csv(delimiter=";").replace(".", ","), "--skip", "1", "--decimal", ","],
    "chosen": [csv(list("gfedcba"), TABLE[:, ::-1]), "--time", "a", "--positions", *"bcd", "--efforts", *"321"],
}


def test_logs_as_users_save_them_give_one_result(identify):
    expected = weighed(identify(csv())[1])
    assert float(expected.split()[0]) == pytest.approx(MASS, rel=0.05)
    for name, arguments in SAME_LOGS.items():
        status, output = identify(*arguments)
        assert (status, name, status or weighed(output)) == (0, name, expected), output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (csv(table=scaled(t=1000)), "'time' advances by 4 a row.*--time-unit"),
        (csv(table=scaled(q=180 / np.pi)), "'waist' travels.*--degrees"),
        ("Run 7\n" + csv(), "Line 1, 'Run 7'.*--skip 1"),
        ("Run 7, on Monday, with a load\n" + csv(), "do not fit.*--skip"),
        (csv().replace("\n", "\n\ns,rad,rad,rad,Nm,Nm,Nm\n", 1), "Line 3 holds 'rad'.*--skip 3"),
        (csv(delimiter=";").replace(".", ","), "Line 2 holds.*--decimal ,"),
        (csv().replace("elbow_effort", "wrist_effort"), "efforts of joint 'elbow' are in no column.*--efforts"),
        (csv(["t", "q1", "q2", "q3", "dq1", "dq2", "dq3"]), "3 for the efforts.*--efforts"),
        (csv([*NUMBERED, "current1", "current2", "current3"], WITH_OTHERS[:, :10]), "'tau1'.*'current3'.*--efforts"),
        (csv().encode("utf-16"), "--encoding"),
        (csv(table=TABLE[:0]), "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: value[:12] if len(value) < 99 else "",
)
def test_an_ambiguous_log_is_told_the_option(identify, text, message):
    status, output = identify(text)
    assert status == 1 and re.search(f"jrbd: error: .*log.csv.*{message}", output), output


def test_a_joint_that_is_not_logged_can_be_locked(identify, tmp_path):
    expected = weighed(identify(csv())[1])
    finger = """<link name="finger"/><joint name="grip" type="prismatic"><parent link="tool"/><child link="finger"/>
      <limit lower="0" upper="0.04" effort="1" velocity="1"/></joint></robot>"""
    (tmp_path / "arm.urdf").write_text((tmp_path / "arm.urdf").read_text().replace("</robot>", finger))
    assert "--lock grip" in identify(csv())[1] and "--lock JOINT" in identify(csv(NUMBERED))[1]
    assert weighed(identify(csv(), "--lock", "grip=0.02")[1]) == expected


def test_degrees_on_joints_with_no_limits_are_pointed_out(identify, tmp_path):
    jrbd.save(ARM.replace(lower=-np.inf, upper=np.inf), tmp_path / "arm.urdf")
    assert "give --degrees" in identify(csv(table=scaled(q=180 / np.pi)), "--fit", "offset")[1]


def test_one_command_weighs_a_payload_that_mujoco_carried(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    import identification as example

    t, panda = np.arange(10_000) / 500, example.nominal
    q, v, a = (x * (panda.upper - panda.lower) / 8 for x in waves(t, 7))
    q, torque = example.record(jrbd.Excitation(t, q + (panda.upper + panda.lower) / 2, v, a, 0))
    effort = (np.random.default_rng(0).normal(torque, 0.1) - example.OFFSET) / example.GAIN
    names = ["time", *(f"{joint}.{word}" for word in ("q", "tau") for joint in panda.joint_names)]
    (tmp_path / "log.csv").write_text(csv(names, np.column_stack([t, STEP * np.round(q / STEP), effort])))
    jrbd.save(panda, tmp_path / "panda.json")

    monkeypatch.chdir(tmp_path)
    options = ["--payload", "panda_hand_tcp", "--output", "fitted.json", "--plot", "fit.png"]
    assert main(["identify", "panda.json", "log.csv", *options]) == 0
    output = capsys.readouterr().out
    assert float(weighed(output).split()[0]) == pytest.approx(1.5, rel=0.02)
    assert re.search(r"panda_joint3 +panda_joint3.q +panda_joint3.tau", output) and "Warnings\n  none" in output
    nominal, fitted = map(float, re.search(r"held out.*?panda_joint2 +(\S+) +(\S+)", output, re.S).groups())
    assert fitted < 0.1 and nominal > 3
    assert jrbd.load("fitted.json").inertia[6, 0] - panda.inertia[6, 0] == pytest.approx(1.5, rel=0.02)
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
