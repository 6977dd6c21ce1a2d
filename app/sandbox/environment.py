"""A sandboxed process's environment variables. It is an allow-list, since the server's own may hold secrets."""

import fnmatch
import os
import re
import site
from collections.abc import Mapping
from pathlib import Path

PACKAGE_ROOT = Path(__file__).parents[2]
_PASSED = (
    *("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_*"),
    *("PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "PYTHONUTF8"),
    *("OCL_ICD_*", "OPENCL_VENDOR_PATH", "POCL_*", "HWLOC_*", "RUSTICL_*", "LP_NUM_THREADS"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_*", "CUDA_CACHE_*", "CUDA_MODULE_LOADING", "CUDA_MPS_*"),
    *("ROCR_*", "ROCM_PATH", "HSA_*", "HIP_VISIBLE_DEVICES", "AMD_OCL_*", "GPU_DEVICE_ORDINAL", "GPU_MAX_*"),
    *("ZE_*", "ZES_*", "NEO_*", "NEOReadDebugKeys", "IGC_*", "CL_CONFIG_*", "OverrideDefaultFP64Settings"),
)
_IS_PASSED = re.compile("|".join(map(fnmatch.translate, _PASSED)))
# A thread that an import started would escape the confinement that follows.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def variables(given: Mapping[str, str], scratch: Path, cache: Path) -> dict[str, str]:
    """The process's whole environment. `cache` is where drivers keep their builds."""
    return {
        **{name: value for name, value in os.environ.items() if _IS_PASSED.match(name)},
        **given,
        **_ONE_THREAD,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE_ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "XDG_CACHE_HOME": str(cache),
        "POCL_CACHE_DIR": str(cache / "pocl"),
        "CUDA_CACHE_PATH": str(cache / "nvidia"),
        "NEO_CACHE_DIR": str(cache),
    }
