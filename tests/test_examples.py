"""Every example runs briefly with `--quick`, and saves a plot where `--plot` says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("[!_]*.py"))
REPORTS = {
    "identification": r"Payload: 1\.(49|50)",
    "learned_model": r"nominal +[3-5]\d\..*\n.*identified +1\d\..*\n.*learned +[0-8]\.",
    "domain_randomization": "Physically valid: 1000 of 1000",
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, tmp_path):
    plot = tmp_path / "plot.png"
    command = [sys.executable, example, "--quick", "--plot", plot]
    environment = os.environ | {"MPLBACKEND": "Agg"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert re.search(REPORTS.get(example.stem, ""), result.stdout), result.stdout
    assert plot.read_bytes().startswith(b"\x89PNG")
