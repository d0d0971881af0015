"""Outputs that appear whole or not at all, and that survive a power cut."""

import contextlib
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_CLAIM = ".claim"


def require_writable(target: str | os.PathLike[str]) -> None:
    """Refuses what `staged` would refuse, so that a caller can ask before it starts work."""
    final = Path(target).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    # A rename would replace a read-only file all the same.
    if final.exists() and not (final.stat().st_mode & 0o222 and os.access(final, os.W_OK)):
        raise PermissionError(f"Cannot write {target}: it is read-only.")
    probe = _beside(final)
    try:
        probe.touch(exist_ok=False)
    except OSError as error:
        raise OSError(f"Cannot write {target} in its folder ({error.strerror}).") from error
    probe.unlink()


@contextlib.contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path beside `target`, and renames it to `target` if the block succeeds.

    The block makes a file or a folder there. A file replaces an existing file, and keeps its
    permissions; a folder replaces only an empty one.
    """
    require_writable(target)
    final = Path(target).resolve()
    _sweep(final.parent)
    with _claimed(_beside(final)) as scratch:
        if final.is_file():
            scratch.touch(0o600)  # The new contents are never more widely readable than the old.
        yield scratch
        for path in (*scratch.rglob("*"), scratch):
            sync(path)
        if final.exists():
            scratch.chmod(stat.S_IMODE(final.stat().st_mode))
        os.replace(scratch, final)
        sync(final.parent)


def _remove(scratch: Path) -> None:
    if scratch.is_dir():
        shutil.rmtree(scratch)
    else:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _claimed(scratch: Path) -> Iterator[Path]:
    """Holds a lock beside `scratch`, which a kill releases too, and removes both afterwards."""
    import filelock  # It is slow to import, and reading needs none.

    claim = scratch.with_name(scratch.name + _CLAIM)
    lock = filelock.FileLock(claim)
    lock.acquire(blocking=False)
    try:
        yield scratch
    finally:
        _remove(scratch)
        lock.release()
        claim.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    """Removes what killed writers left. A claim with no scratch may be about to be locked."""
    for claim in folder.glob(f".partial-*{_CLAIM}"):
        scratch = claim.with_suffix("")
        with contextlib.suppress(OSError):  # Its writer lives, or it is another user's.
            if scratch.exists() or time.time() - claim.stat().st_mtime > 60:
                with _claimed(scratch):
                    pass


def sync(path: Path) -> None:
    """Waits until a file's contents, or a folder's names, are on the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _beside(final: Path) -> Path:
    return final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix[:16]}")
