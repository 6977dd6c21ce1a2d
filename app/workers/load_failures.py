"""Finds the drivers that are installed but do not load, which OpenCL's loader skips without a word."""

import ctypes
import os
from collections.abc import Iterator

from app.sandbox import paths

# All that a loader looks up by name in a driver.
_ENTRY_POINT = "clGetExtensionFunctionAddress"


def explained() -> Iterator[str]:
    """A sentence for each, with the dynamic loader's reason. It loads every driver, so only a worker may call it."""
    for source, library in paths.registered_libraries():
        try:
            getattr(ctypes.CDLL(library, os.RTLD_LAZY), _ENTRY_POINT)
        except (OSError, AttributeError) as error:
            yield f"the OpenCL driver {library}, named in {source}, does not load: {error}"
