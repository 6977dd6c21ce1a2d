"""Memory for large bodies and replies. Faulting it in 4 KiB at a time would cost more than the run does."""

import contextlib
import mmap


def fresh(nbytes: int) -> mmap.mmap:
    """Zeros, which take no room until they are written. The pages are small where the system has no others."""
    memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
