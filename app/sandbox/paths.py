"""The files that a confined process needs: Python's, the system's libraries, and the drivers'."""

import contextlib
import glob
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from app.sandbox.landlock import OWN, READ, RUN, USE, Right
from app.sandbox.policy import Policy

_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64", "/nix/store")
_SYSTEM_FACTS = ("/etc/ld.so.cache", "/etc/localtime", "/dev/random", "/dev/urandom", "/proc/self")
_HARDWARE_FACTS = (
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/devices", "/proc/modules", "/proc/driver/nvidia*", "/proc/sys/vm"),
    *("/sys/bus", "/sys/class", "/sys/devices", "/sys/fs/cgroup", "/sys/kernel/mm", "/sys/module"),
    *("/etc/os-release", "/etc/debian_version", "/etc/OpenCL"),
)
_DRIVERS = (
    # PoCL links each kernel with the system's linker.
    *("/usr/bin/ld", "/usr/bin/ld.*", "/usr/bin/*-ld", "/usr/bin/*-ld.*", "/usr/bin/clang*", "/usr/bin/gcc"),
    *("/usr/share/pocl", "/usr/local/share/pocl", "/usr/share/clc", "/usr/share/libdrm", "/usr/share/nvidia"),
    # Mesa's settings for each GPU, and the headers that its compiler reads.
    *("/usr/share/drirc.d", "/etc/drirc", "/usr/include/clang", "/usr/include/clc"),
    *("/usr/local/nvidia", "/usr/local/cuda*", "/opt/rocm*", "/opt/amdgpu*", "/opt/intel"),
)
# Beside the folder `lib` of a driver that has a prefix of its own.
_IN_PREFIX = ("bin", "share/pocl", "*-conda-linux-gnu")
_DEVICES = (
    *("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel", "/dev/mali*"),
    # Qualcomm's Adreno, and the heaps from which its driver and Arm's take memory.
    *("/dev/kgsl-3d*", "/dev/dma_heap/*system*", "/dev/ion"),
    # NVIDIA's driver names its threads there.
    "/proc/self/task",
)
_POCL, _POCL_7_1 = re.compile(r"libpocl\.so(?:\.2\.(\d+))?"), 15


def grants(policy: Policy) -> list[tuple[Path, Right]]:
    wanted = [
        (RUN, [*_matches(_LIBRARIES), *_listed("LD_LIBRARY_PATH")]),
        (READ, [*_python(), *_matches(_SYSTEM_FACTS)]),
        (USE, _matches(["/dev/null", "/dev/zero"])),
    ]
    if policy.drivers:
        wanted += [
            (RUN, [*_matches(_DRIVERS), *_registered_drivers()]),
            (READ, _matches(_HARDWARE_FACTS)),
            (USE, _matches(_DEVICES)),
        ]
    private = [_real(path) for path in policy.private]
    opened = [
        (part, rights) for rights, paths in wanted for path in set(map(_real, paths)) for part in _around(path, private)
    ]
    return opened + [(path, OWN) for path in policy.writable]


def has_old_pocl() -> bool:
    """Whether a PoCL is registered that is not known to be 7.1 or later."""
    found = (_POCL.search(library) for _, library in registered_libraries())
    return any(match and int(match[1] or 0) < _POCL_7_1 for match in found)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _matches(patterns: Iterable[str], folder: Path = Path("/")) -> list[Path]:
    return [folder / match for pattern in patterns for match in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207


def _listed(variable: str) -> list[Path]:
    """The paths in an environment variable, without the working directory, which is seldom meant."""
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry not in ("", ".")]


def _around(path: Path, private: Sequence[Path]) -> Iterator[Path]:
    """`path` without the private folders in it. Landlock has no deny rules, so their siblings are listed."""
    if not any(each.is_relative_to(path) for each in private):
        yield path
    elif path not in private:
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if not entry.is_symlink():
                    yield from _around(entry, private)


def _python() -> list[Path]:
    """Python's own folders and the imported packages. Not all of `sys.path`: a checkout on it may hold anything."""
    packages = [module for name, module in sys.modules.items() if "." not in name]
    folders = [
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        *(folder for module in packages for folder in getattr(module, "__path__", ())),
    ]
    return [*map(Path, folders), Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")]


def _registries() -> list[Path]:
    """Where a loader looks for the .icd files that name drivers. A variable may also name one, or a library."""
    usual = [Path("/etc/OpenCL/vendors"), Path(sys.prefix, "etc/OpenCL/vendors")]
    return [*(_listed("OCL_ICD_VENDORS") or _listed("OPENCL_VENDOR_PATH") or usual), *_listed("OCL_ICD_FILENAMES")]


def _icd_files(registry: Path) -> list[Path]:
    return [registry] if registry.suffix == ".icd" else _matches(["*.icd"], registry)


def registered_libraries() -> Iterator[tuple[str, str]]:
    """For each driver that a loader would open: what names it, and its library."""
    for registry in _registries():
        if ".so" in registry.suffixes:
            yield "the environment", str(registry)
        for file in _icd_files(registry):
            with contextlib.suppress(OSError, UnicodeError):
                if library := file.read_text("utf-8").strip():
                    yield str(file), library


def _registered_drivers() -> Iterator[Path]:
    for registry in _registries():
        yield from (registry, *_icd_files(registry))
    for library in filter(Path.is_absolute, (Path(each) for _, each in registered_libraries())):
        folder = _real(library).parent
        yield folder
        if folder.name in ("lib", "lib64"):
            yield from _matches(_IN_PREFIX, folder.parent)
