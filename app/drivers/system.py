"""The OpenCL drivers that are installed on the system, as opposed to the fetched ones."""

import importlib.util
import os
import sys
from pathlib import Path

_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")


def may_have_drivers() -> bool:
    """False only if PyOpenCL's loader would plainly find none, which it takes half a second to ask."""
    spec = importlib.util.find_spec("pyopencl")
    folders = [Path(prefix, "etc/OpenCL/vendors") for prefix in ("/", sys.base_prefix)]
    folders += [Path(spec.origin).with_name(".libs")] if spec and spec.origin else []
    is_named = any(map(os.environ.get, _VARIABLES)) or any(any(folder.glob("*.icd")) for folder in folders)
    return is_named or sys.platform != "linux"
