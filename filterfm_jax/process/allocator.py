"""Stops glibc from handing XLA's scratch memory back to the kernel between calls."""

import ctypes
import platform

# The option numbers of glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Otherwise every step maps its buffers anew, and spends a third of its time in page faults.

    This changes the whole process, so only entry points call it, before JAX starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_TRIM_THRESHOLD, 2**31 - 1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            libc.mallopt(option, value)
