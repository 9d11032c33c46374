"""A disk cache of compiled kernels that is never stale.

Numba's own cache misses edits to callees in other files and shares one index between signatures.
Here an entry is one file, named by everything that can change its code and written atomically.
"""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import llvmlite
import numba

_DIGEST_SIZE = hashlib.sha256().digest_size
_LAST_USE = "last-used-by-fastreg"
_KEPT_SECONDS = 30 * 24 * 3600  # for which the folder of another version may lie unused
_STAMP_LENGTH = 16


def _stamp_source() -> str:
    stamp = hashlib.sha256(f"{__package__} {numba.__version__} {llvmlite.__version__} {sys.version}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        stamp.update(path.read_bytes())
    return stamp.hexdigest()[:_STAMP_LENGTH]


_STAMP = _stamp_source()  # at import: by the first use, the files may no longer be those that were loaded


def cache_folder() -> Path:
    """Where this version of the kernels is cached; FASTREG_CACHE_DIR moves it. Raises `OSError` with no home."""
    from platformdirs import user_cache_dir

    try:
        return Path(os.environ.get("FASTREG_CACHE_DIR") or Path(user_cache_dir("fastreg")).expanduser(), _STAMP)
    except (RuntimeError, KeyError) as error:
        raise OSError("there is no home folder") from error


def _prune_beside(folder: Path) -> None:
    """Only folders of fastreg's own making, since the user may have pointed it at one that holds other things."""
    for mark in folder.parent.glob(f"{'[0-9a-f]' * _STAMP_LENGTH}/{_LAST_USE}"):
        if mark.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(mark.parent, ignore_errors=True)


def _path(name: str, machine: str) -> Path:
    return cache_folder() / f"{name}-{hashlib.sha256(machine.encode()).hexdigest()[:8]}"


def read(name: str, machine: str) -> bytes | None:
    """A missing or damaged file only costs a compilation."""
    try:
        stored = _path(name, machine).read_bytes()
    except OSError:
        return None
    digest, payload = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    if hashlib.sha256(payload).digest() != digest:
        return None
    with contextlib.suppress(OSError):
        (cache_folder() / _LAST_USE).touch()
    return payload


def write(name: str, machine: str, payload: bytes) -> None:
    """Or do nothing, where the folder cannot be written."""
    with contextlib.suppress(OSError):
        path = _path(name, machine)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            draft = Path(drafts, "entry")
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)
        (path.parent / _LAST_USE).touch()
        _prune_beside(path.parent)
