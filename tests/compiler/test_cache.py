"""Whatever state the disk cache is in, a kernel is right."""

import concurrent.futures
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jrbd
from jrbd._compiler.cpu import cache

PROGRAM = """
import jax, jrbd, numpy as np, sys
from jrbd._compiler.cpu import engine, lowering
if sys.argv[1:]:
    engine.object_code = lowering.batch_kernel = None
x = np.arange(30, dtype=np.float32).reshape(10, 3)
np.testing.assert_array_equal(jax.vmap(jrbd.fuse(lambda x: x * x[::-1] + 2))(x), x * x[:, ::-1] + 2)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JRBD_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_processes_share_a_cache_and_a_later_one_does_not_compile(folder):
    racing = [subprocess.Popen([sys.executable, "-c", PROGRAM]) for _ in range(2)]
    assert [process.wait(120) for process in racing] == [0, 0]
    assert len(list(folder.iterdir())) == 2  # The IR and the machine code.
    subprocess.run([sys.executable, "-c", PROGRAM, "without a compiler"], check=True, timeout=120)


@pytest.mark.parametrize(("factor", "steps"), [(1.001, 3000), (1.001 + 1e-12, 3000), (1.001, 3001)])
def test_loops_that_differ_only_inside_are_told_apart(factor, steps, folder):
    def grow(x, factor, steps):
        return jrbd.fuse(lambda x: jax.lax.fori_loop(0, steps, lambda _, x: factor * x, x))(x)

    grow(np.ones(9), 1.001, 3000)
    np.testing.assert_allclose(grow(np.ones(9), factor, steps), factor**steps, rtol=1e-12)


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:10], lambda x: x[:-1], lambda x: x + b"\0", lambda x: x[:-1] + b"?"],
    ids=["empty", "short", "truncated", "longer", "changed"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    cache.cached("a", lambda: b"old code")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("a", lambda: b"new code") == b"new code"
    assert cache.cached("a", lambda: b"not needed") == b"new code"


def test_another_kernels_file_is_not_taken(folder):
    cache.cached("a", lambda: b"code of a")
    (path,) = folder.iterdir()
    path.rename(path.with_stem("b"))
    assert cache.cached("b", lambda: b"code of b") == b"code of b"


@posix
@pytest.mark.parametrize("what", ["folder", "file", "owner"])
def test_what_others_could_write_is_not_read(folder, what, monkeypatch):
    cache.cached("a", lambda: b"old")
    (path,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    if what == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        (folder if what == "folder" else path).chmod(0o777)
    assert cache.cached("a", lambda: b"new") == b"new"


def test_a_cache_that_cannot_be_written_is_only_slower(folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    cache.cached("a", lambda: b"kept")
    (folder / "b.jrbd-kernel").mkdir()
    assert cache.cached("b", lambda: b"made") == b"made"
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)  # Modes do not bind root.
    assert [cache.cached(name, lambda: b"made") for name in "ac"] == [b"kept", b"made"]
    assert len(list(folder.iterdir())) == 2
    monkeypatch.setenv("JRBD_CACHE_DIR", str(folder / "a.jrbd-kernel" / "inside a file"))
    assert cache.cached("a", lambda: b"made") == b"made"


def test_the_size_is_bounded_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, name in enumerate("abc"):
        cache.cached(name, lambda: bytes(1000))
        os.utime(folder / f"{name}.jrbd-kernel", (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    for name in "ad":
        cache.cached(name, lambda: bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_writers_and_trimmers_at_once(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    names = [str(k % 9) for k in range(400)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(lambda name: cache.cached(name, lambda: name.encode() * 1000), names))
    assert codes == [name.encode() * 1000 for name in names]


def test_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JRBD_CACHE_DIR", "off")
    assert cache.cached("a", lambda: b"code") == b"code"
    assert not list(tmp_path.iterdir())
