"""Kernels on disk, so that a later process need not compile them. A cache that cannot be used is only slower.

The folder is `JRBD_CACHE_DIR`, or `jrbd` in the user's cache folder; the value `off` turns it off. Since its files are
run, it is used only while nobody but its owner can write to it.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

MAX_BYTES = 512 * 2**20
_SUFFIX, _DIGEST_BYTES = ".jrbd-kernel", 32


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _folder() -> Path | None:
    chosen = os.environ.get("JRBD_CACHE_DIR")
    if chosen == "off":
        return None
    try:
        folder = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jrbd")).expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    except (OSError, RuntimeError):
        return None


def _digest(name: str, code: bytes) -> bytes:
    """It covers the name too, so that one kernel's file is never taken for another's."""
    return hashlib.sha256(name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        status = path.lstat()
        if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MAX_BYTES):
            return None
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if digest != _digest(path.name, code):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return code


def _write(path: Path, code: bytes) -> None:
    """A file appears whole or not at all, so processes may share the folder."""
    descriptor, partial = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_digest(path.name, code) + code)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Removes the kernels that have gone unused for longest, and no other files."""
    files, total = [], 0
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            files.append((path.lstat(), path))
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """The code stored under `name`, which must be a hash of all that decides it, or else what `make` gives."""
    folder = _folder()
    if folder is None:
        return make()
    code = _read(folder / f"{name}{_SUFFIX}")
    if code is None:
        code = make()
        with contextlib.suppress(OSError):
            _write(folder / f"{name}{_SUFFIX}", code)
            _trim(folder)
    return code
