"""Sets Python's garbage collector for large jobs."""

import contextlib
import gc
from collections.abc import Iterator

# At Python's 10, the collector goes through a large plan again and again while it is being made.
_COLLECTIONS_BETWEEN_FULL, _WITHIN_ONE_ORDER = 100, 1000


def be_patient(collections: int = _COLLECTIONS_BETWEEN_FULL) -> None:
    gc.set_threshold(*gc.get_threshold()[:2], collections)


@contextlib.contextmanager
def patient() -> Iterator[None]:
    """A worker is so only for a large order. Otherwise its memory would creep up between full collections."""
    before = gc.get_threshold()
    be_patient(_WITHIN_ONE_ORDER)
    try:
        yield
    finally:
        gc.set_threshold(*before)
