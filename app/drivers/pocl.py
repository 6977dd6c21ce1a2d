"""Fetches conda-forge's PoCL, an OpenCL driver for CPUs, for a machine that has no working device."""

import os
import platform
import sys
from pathlib import Path

from app.drivers.conda import FetchError, Prefix
from schemas.errors import Refusal

NAME = "pocl"
# PoCL links every kernel that it builds, and fails in silence where it finds no linker.
_PACKAGES = ("pocl-cpu 7.*", "ld_impl_linux-{architecture}")
INSTALL_ADVICE = "install your GPU's OpenCL driver, or PoCL for the CPU (Debian and Ubuntu: pocl-opencl-icd)"
PLATFORM = "Portable Computing Language"
# Once it is loaded, PoCL starts a thread for each processor, even in a worker for another's device. The first name
# is that of older releases.
ONE_THREAD = {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1"}


def is_fetched(cache: Path) -> bool:
    return Prefix(cache, NAME).is_complete


def programs(cache: Path) -> Path:
    """The folder with its linker, which it looks for in PATH."""
    return Prefix(cache, NAME).path / "bin"


def environment(cache: Path) -> dict[str, str]:
    """What a worker needs in order to see the fetched PoCL, and it alone."""
    return {
        "OCL_ICD_VENDORS": Prefix(cache, NAME).vendors,
        "PATH": os.pathsep.join(filter(None, [str(programs(cache)), os.environ.get("PATH")])),
    }


def fetch(cache: Path) -> None:
    if sys.platform != "linux":
        raise Refusal.of("no_device", f"PoCL is fetched only on Linux; {INSTALL_ADVICE}")
    architecture = "64" if platform.machine() == "x86_64" else platform.machine()
    packages = [package.format(architecture=architecture) for package in _PACKAGES]
    try:
        Prefix(cache, NAME).install(packages, f"Fetching PoCL, an OpenCL driver for CPUs (about 130 MB), into {cache}")
    except FetchError as error:
        raise Refusal.of("no_device", f"PoCL could not be fetched: {error}; or {INSTALL_ADVICE}") from None
