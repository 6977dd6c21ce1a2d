"""Oclgrind, for the tests that compare with it: from PATH if it works, else unpacked into the user's cache."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from app.settings import Settings

_ADVICE = "install Oclgrind, so that oclgrind-kernel is on PATH"


@dataclass(frozen=True)
class Tool:
    path: str
    environment: dict[str, str]


def oclgrind():
    """Raises where it cannot be had, so that a test which needs it fails."""
    if (path := shutil.which("oclgrind-kernel")) and _works(tool := Tool(path, dict(os.environ))):
        return tool
    cache = Settings().cache_dir.absolute()
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "oclgrind.lock"):
        if not _works(_unpacked(root := cache / "oclgrind")):
            shutil.rmtree(root, ignore_errors=True)
            _unpack("oclgrind", root)
            assert _works(_unpacked(root)), f"the Oclgrind in {root} does not run; {_ADVICE}"
        return _unpacked(root)


def _works(tool):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cl").write_text("kernel void k(global int *x) { *x = 42 + get_global_id(0); }")
        Path(folder, "k.sim").write_text("k.cl\nk\n1 1 1\n1 1 1\n<size=4 fill=0 dump>\n")
        try:
            done = subprocess.run([tool.path, "k.sim"], cwd=folder, env=tool.environment, capture_output=True)
        except OSError:
            return False
    return b"x[0] = 42" in done.stdout


def _unpacked(root):
    libraries = {str(library.parent) for library in root.glob("**/lib/*-linux-*/*.so*")}
    environment = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(sorted(libraries))}
    if header := next(root.glob("**/*.pch"), None):
        environment["OCLGRIND_PCH_DIR"] = str(header.parent)
    return Tool(str(root / "usr/bin/oclgrind-kernel"), environment)


def _unpack(package, root):
    """With what it needs and the system lacks. Apt gets folders of its own, so this takes no root."""
    assert shutil.which("apt-get"), f"there is no apt-get to fetch {package} with; {_ADVICE}"
    with tempfile.TemporaryDirectory() as folder:
        for part in ("lists/partial", "archives/partial"):
            Path(folder, part).mkdir(parents=True)
        places = [f"Dir::State::Lists={folder}/lists", f"Dir::Cache={folder}", "Debug::NoLocking=1"]
        apt = ["apt-get", "--quiet", "--yes", *(f"--option={place}" for place in places)]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends", package]
        subprocess.run([*apt, *download], check=True)
        for archive in Path(folder).glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
