"""Builds the C library from its source, once for each version of it."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from app.drivers import BUNDLE
from schemas.errors import Refusal

SOURCES = Path(__file__).parent / "native"
# The drivers' tables point into it, so it must stay loaded even if the loader closes it.
FLAGS = ("-std=gnu11", "-shared", "-fPIC", "-O2", "-g", "-fvisibility=hidden", "-Wl,-Bsymbolic,-z,nodelete")
_NAME = "libfencepost.so"
PREBUILT = BUNDLE / _NAME
_ZIG = "ziglang>=0.13"
# The oldest that has all the functions that the library calls.
_GLIBC = "2.18"


def compile_library(compiler: Sequence[str], target: Path, **variables: str) -> str | None:
    """Gives the compiler's complaint, if it fails."""
    command = [*compiler, *FLAGS, *map(str, sorted(SOURCES.glob("*.c"))), "-o", str(target), "-ldl", "-lpthread"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)
    except OSError as error:
        return f"{compiler[0]}: {error.strerror}"
    return done.stderr.strip()[-2000:] or f"{compiler[0]} failed" if done.returncode else None


def _compile_with_zig(target: Path) -> str | None:
    print("fencepost: fetching a C compiler with pip (about 100 MB), to build its library once", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder, _ZIG]
        done = subprocess.run(install, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        if done.returncode:
            return f"pip could not fetch one: {done.stderr.strip()[-500:]}"
        compiler = [f"{folder}/ziglang/zig", "cc", "-target", f"{platform.machine()}-linux-gnu.{_GLIBC}"]
        return compile_library(compiler, target, ZIG_GLOBAL_CACHE_DIR=folder, ZIG_LOCAL_CACHE_DIR=folder)


def build(cache: Path) -> Path:
    """The library's path, in a folder of its own. Raises a Refusal."""
    chosen = shlex.split(os.environ.get("FENCEPOST_CC", ""))
    inputs = [repr((chosen, FLAGS, platform.machine(), platform.libc_ver())).encode()]
    inputs += [path.read_bytes() for path in sorted(SOURCES.iterdir())]
    library = cache / hashlib.sha256(b"".join(inputs)).hexdigest()[:16] / _NAME
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists() and not chosen and PREBUILT.exists():
            Path(shutil.copy(PREBUILT, library.with_suffix(".draft"))).rename(library)
        if not library.exists():
            draft, system = library.with_suffix(".draft"), next(filter(shutil.which, ("cc", "gcc", "clang")), None)
            complaint = compile_library(chosen or [system or "cc"], draft)
            if complaint and not chosen:
                complaint = (failure := _compile_with_zig(draft)) and f"{complaint}; and {failure}"
            if complaint:
                message = (
                    f"its library could not be built ({complaint}); install gcc, or name a compiler in FENCEPOST_CC"
                )
                raise Refusal.of("build_failed", message)
            draft.rename(library)
    return library
