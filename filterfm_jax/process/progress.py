"""Progress bars that keep a log file short."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress_bar(*steps: Iterable[object], **options: object) -> tqdm:
    """Off a terminal every refresh is kept, so they come ten seconds apart."""
    return tqdm(*steps, mininterval=0.2 if sys.stderr.isatty() else 10, **options)
