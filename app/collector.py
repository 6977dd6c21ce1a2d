"""Sets Python's garbage collector for a process that serves."""

import gc

# At Python's 10, the collector goes through a large plan or syntax tree again and again while it is being made.
_COLLECTIONS_BETWEEN_FULL = 100


def settle() -> None:
    """Once the imports are done. A full collection stops every thread, and need not visit what they made."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_BETWEEN_FULL)
