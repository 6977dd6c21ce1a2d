"""Fetches conda-forge's PoCL, an OpenCL driver for CPUs, for a machine that has no working device."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from schemas.errors import Refusal

# PoCL links every kernel that it builds, and fails in silence where it finds no linker.
_PACKAGES = ("pocl-cpu 7.*", "ld_impl_linux-{architecture}")
INSTALL_ADVICE = "install your GPU's OpenCL driver, or PoCL for the CPU (Debian and Ubuntu: pocl-opencl-icd)"


def _prefix(cache: Path) -> Path:
    return cache.absolute() / "pocl"


def is_fetched(cache: Path) -> bool:
    return (_prefix(cache) / ".complete").exists()


def environment(cache: Path) -> dict[str, str]:
    """What a worker needs in order to see the fetched PoCL, and it alone."""
    prefix = _prefix(cache)
    return {
        "OCL_ICD_VENDORS": str(prefix / "etc/OpenCL/vendors"),
        "PATH": os.pathsep.join(filter(None, [str(prefix / "bin"), os.environ.get("PATH")])),
    }


def fetch(cache: Path) -> None:
    if sys.platform != "linux":
        raise Refusal.of("no_device", f"no OpenCL device works, and PoCL is fetched only on Linux; {INSTALL_ADVICE}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "pocl.lock"):
            if not is_fetched(cache):
                print(
                    f"No OpenCL device works. Fetching PoCL (about 130 MB) into {cache}",
                    file=sys.stderr,
                    flush=True,
                )
                shutil.rmtree(_prefix(cache), ignore_errors=True)
                asyncio.run(_install(cache))
                (_prefix(cache) / ".complete").touch()
    except ImportError:
        message = (
            f"no OpenCL device works; {INSTALL_ADVICE}, or add the extra that fetches PoCL: pip install py-rattler"
        )
        raise Refusal.of("no_device", message) from None
    except Exception as error:  # Rattler's errors share no base class.
        message = f"PoCL could not be fetched into {cache}, which FENCEPOST_CACHE_DIR names ({error}); {INSTALL_ADVICE}"
        raise Refusal.of("no_device", message) from None


async def _install(cache: Path) -> None:
    import rattler

    machine = os.uname().machine
    packages = [package.format(architecture="64" if machine == "x86_64" else machine) for package in _PACKAGES]
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, _prefix(cache), cache_dir=cache / "packages", show_progress=True)
