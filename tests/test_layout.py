"""Imports follow the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "jrbd").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_the_layout():
    table = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("## Layout")[1].split("\n## ")[0]
    rows = [re.findall(r"`(\w+)", line.split("|")[1]) for line in table.splitlines() if line.startswith("| ")][1:]
    level = {name: k for k, row in enumerate(rows) for name in row}
    owners = {path: path.relative_to(ROOT).with_suffix("").parts[1] for path in SOURCES}
    assert set(owners.values()) == set(level)
    for path, owner in owners.items():
        for package, part, *_ in (f"{name}.".split(".") for name in imports(path)):
            part = part if part in level else "__init__"
            # The package names its front ends for type checkers alone.
            if package == "jrbd" and part != owner and not (owner == "__init__" and part in ("numpy", "torch")):
                assert level[part] > level[owner], f"{path} imports {part}"


def test_unstable_interfaces_stay_in_one_module():
    for path in SOURCES:
        unstable = [name for name in imports(path) if re.match(r"jax\.(_src|extend|interpreters)|jaxlib", name)]
        assert not unstable or path.name == "unstable.py", f"{path} imports {unstable}"
