"""Outputs that appear whole or not at all, and that survive a power cut."""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path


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
        raise OSError(f"Cannot write {target}: its folder refuses ({error.strerror}).") from error
    probe.unlink()


@contextlib.contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path beside `target`, and renames it to `target` if the block succeeds.

    The block makes a file or a folder there. A file replaces an existing file, and keeps its
    permissions; a folder replaces only an empty one.
    """
    require_writable(target)
    final = Path(target).resolve()
    scratch = _beside(final)
    try:
        if final.is_file():
            scratch.touch(0o600)  # The new contents are never more widely readable than the old.
        yield scratch
        for path in (*scratch.rglob("*"), scratch):
            sync(path)
        if final.exists():
            scratch.chmod(stat.S_IMODE(final.stat().st_mode))
        os.replace(scratch, final)
        sync(final.parent)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        else:
            scratch.unlink(missing_ok=True)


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
