"""The OpenCL drivers that are installed on the system, as opposed to the fetched ones."""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from app.sandbox import paths

_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")
# All that a loader looks up by name in a driver.
_ENTRY_POINT = "clGetExtensionFunctionAddress"


def may_have_drivers() -> bool:
    """False only if PyOpenCL's loader would plainly find none, which it takes half a second to ask."""
    spec = importlib.util.find_spec("pyopencl")
    folders = [Path(prefix, "etc/OpenCL/vendors") for prefix in ("/", sys.base_prefix)]
    folders += [Path(spec.origin).with_name(".libs")] if spec and spec.origin else []
    is_named = any(map(os.environ.get, _VARIABLES)) or any(any(folder.glob("*.icd")) for folder in folders)
    return is_named or sys.platform != "linux"


def load_failures() -> Iterator[str]:
    """Names each registered driver that does not load, and why. It loads them all, so only a worker may call it.

    OpenCL's loader skips such a driver without a word.
    """
    for source, library in paths.registered_libraries():
        try:
            getattr(ctypes.CDLL(library, os.RTLD_LAZY), _ENTRY_POINT)
        except (OSError, AttributeError) as error:
            yield f"the OpenCL driver {library}, named in {source}, does not load: {error}"
