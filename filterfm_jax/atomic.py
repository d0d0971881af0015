"""Outputs that appear whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path beside `target`, and renames it to `target` if the block succeeds.

    The block makes a file or a folder there. A file replaces an existing file; a folder
    replaces only an empty one.
    """
    final = Path(target).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: the folder {final.parent} does not exist.")
    scratch = final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        yield scratch
        os.replace(scratch, final)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        else:
            scratch.unlink(missing_ok=True)
