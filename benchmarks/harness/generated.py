"""Pinocchio at its fastest: an algorithm traced by CasADi for one robot, and compiled as C with a loop round it."""

import ctypes
import functools
import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import models
from benchmarks.harness.libraries import Entry
from benchmarks.harness.subjects import BATCH, Subject
from benchmarks.harness.timing import Call

_LOOP = """
void each(const double* q, const double* v, const double* x, double* y) {{
  for (int i = 0; i < {batch}; i++) {{
    const double* arguments[] = {{q + i * {nq}, v + i * {nv}, x + i * {nv}}};
    double* results[] = {{y + i * {nv}}};
    one(arguments, results, 0, 0, 0);
  }}
}}
"""
_COMPILE = ["cc", "-O3", "-march=native", "-fno-math-errno", "-fno-semantic-interposition", "-shared", "-fPIC"]


def _source(subject: Subject, algorithm: str) -> str:
    symbolic, casadi = map(importlib.import_module, ("pinocchio.casadi", "casadi"))
    model = symbolic.Model(models.pinocchio_model(subject.robot))
    state = [casadi.SX.sym("x", size) for size in (model.nq, model.nv, model.nv)]
    result = getattr(symbolic, algorithm)(model, model.createData(), *state)
    generator = casadi.CodeGenerator("one")
    generator.add(casadi.Function("one", state, [casadi.densify(result)], {"cse": True}))
    return generator.dump() + _LOOP.format(batch=BATCH, nq=model.nq, nv=model.nv)


@functools.cache
def _compiled(subject: Subject, algorithm: str) -> Callable[..., None]:
    source = _source(subject, algorithm)
    if not shutil.which("cc"):
        raise models.Unavailable("there is no C compiler")
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "one.so")
        subprocess.run([*_COMPILE, "-x", "c", "-", "-o", library, "-lm"], input=source, text=True, check=True)
        return ctypes.CDLL(library).each


def generated_c(algorithm: str) -> Entry:
    """Pinocchio's `rnea` or `aba`."""

    def calls(subject: Subject) -> list[Call]:
        function, arrays = _compiled(subject, algorithm), [*subject.states(), np.zeros((BATCH, subject.robot.nv))]

        def run() -> np.ndarray:
            function(*(x.ctypes for x in arrays))
            return arrays[-1][-1]

        return [Call(run, BATCH, run)]

    return Entry("CasADi", calls)
