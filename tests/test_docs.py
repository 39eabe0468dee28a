"""The manual's code runs, and its site builds. A block marked `py`, not `python`, is a fragment."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from scripts import command_for

import jrbd

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", BLOCKS, ids=lambda page: page.stem)
def test_code_blocks_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCKS[page]), encoding="utf-8")
    result = subprocess.run(command_for(script), cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "FallbackWarning" not in result.stderr


def test_the_site_builds_with_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    reference = (tmp_path / "reference/index.html").read_text(encoding="utf-8")
    assert [name for name in jrbd.__all__ if f'id="jrbd.{name}"' not in reference] == []
