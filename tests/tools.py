"""Debian's programs, for the tests that need them: from PATH if they work, else unpacked into the user's cache."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from app.settings import Settings

# It is to talk to nothing but the server under test, and to start few processes.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-site-isolation-trials",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
]
_FONTS = """<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias>
  <alias><family>sans-serif</family><prefer><family>Liberation Sans</family></prefer></alias>
</fontconfig>
"""


@dataclass(frozen=True)
class Tool:
    path: str
    environment: dict[str, str]


def oclgrind():
    return _obtain("oclgrind-kernel", ["oclgrind"], _unpacked_oclgrind, _oclgrind_works)


def chromium():
    """A machine with no fonts draws no text, so some come with it."""
    packages = ["chromium", "chromium-common", "fonts-dejavu-core", "fonts-liberation"]
    return _obtain("chromium", packages, _unpacked_chromium, _chromium_works)


def nginx():
    return _obtain("nginx", ["nginx"], _unpacked_nginx, _nginx_works)


def clang():
    return _obtain("clang-19", ["clang-19"], _unpacked_clang, _clang_works)


def opencl_flags():
    """A compiler's flags for Debian's OpenCL headers and loader. No LD_LIBRARY_PATH overrides that loader."""
    packages = ["ocl-icd-libopencl1", "opencl-c-headers", "opencl-clhpp-headers"]
    parts = ("usr/lib/*-linux-*/libOpenCL.so.1", "usr/include/CL/cl.h", "usr/include/CL/opencl.hpp")

    def has_all(root):
        return all(any(root.glob(part)) for part in parts)

    if not has_all(root := Path("/")):
        root = Settings().cache_dir.absolute() / packages[0]
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root.with_suffix(".lock")):
            if not has_all(root):
                assert shutil.which("apt-get"), f"there is no apt-get to fetch {', '.join(packages)} with"
                _unpack(packages, root)
    loader = next(root.glob(parts[0]))
    return [f"-I{root}/usr/include", str(loader), f"-Wl,--disable-new-dtags,-rpath,{loader.parent}"]


def _obtain(command, packages, unpacked, works):
    """Raises where it cannot be had, so that a test which needs it fails."""
    if (path := shutil.which(command)) and works(tool := Tool(path, dict(os.environ))):
        return tool
    advice = f"install {packages[0]}, so that {command} is on PATH"
    cache = Settings().cache_dir.absolute()
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{packages[0]}.lock"):
        if not works(unpacked(root := cache / packages[0])):
            assert shutil.which("apt-get"), f"there is no apt-get to fetch {packages[0]} with; {advice}"
            shutil.rmtree(root, ignore_errors=True)
            _unpack(packages, root)
            assert works(unpacked(root)), f"the {command} in {root} does not run; {advice}"
        return unpacked(root)


def _oclgrind_works(tool):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cl").write_text("kernel void k(global int *x) { *x = 42 + get_global_id(0); }")
        Path(folder, "k.sim").write_text("k.cl\nk\n1 1 1\n1 1 1\n<size=4 fill=0 dump>\n")
        try:
            done = subprocess.run([tool.path, "k.sim"], cwd=folder, env=tool.environment, capture_output=True)
        except OSError:
            return False
    return b"x[0] = 42" in done.stdout


def _chromium_works(tool):
    """This loads every library that it needs, at a fraction of the cost of a start."""
    try:
        done = subprocess.run([tool.path, "--version"], env=tool.environment, capture_output=True)
    except OSError:
        return False
    return done.returncode == 0 and done.stdout.startswith(b"Chromium")


def _nginx_works(tool):
    try:
        return subprocess.run([tool.path, "-v"], env=tool.environment, capture_output=True).returncode == 0
    except OSError:
        return False


def _clang_works(tool):
    try:
        return subprocess.run([tool.path, "--version"], env=tool.environment, capture_output=True).returncode == 0
    except OSError:
        return False


def _with_libraries(root, *patterns):
    found = (library for pattern in ("**/lib/*-linux-*/*.so*", *patterns) for library in root.glob(pattern))
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(sorted({str(library.parent) for library in found}))}


def _unpacked_chromium(root):
    environment = _with_libraries(root, "**/lib/*-linux-*/pulseaudio/*.so*")
    if root.exists():
        (root / "fonts.conf").write_text(_FONTS)
        environment["FONTCONFIG_FILE"] = str(root / "fonts.conf")
    # Not usr/bin/chromium, a script that looks for the browser in the system's own folders.
    return Tool(str(root / "usr/lib/chromium/chromium"), environment)


def _unpacked_clang(root):
    return Tool(str(root / "usr/lib/llvm-19/bin/clang"), _with_libraries(root, "usr/lib/llvm-19/lib/libclang-cpp.so*"))


def _unpacked_nginx(root):
    return Tool(str(root / "usr/sbin/nginx"), _with_libraries(root))


def _unpacked_oclgrind(root):
    environment = _with_libraries(root)
    if header := next(root.glob("**/*.pch"), None):
        environment["OCLGRIND_PCH_DIR"] = str(header.parent)
    return Tool(str(root / "usr/bin/oclgrind-kernel"), environment)


def _unpack(packages, root):
    """With what they need and the system lacks. Apt gets folders of its own, so this takes no root."""
    with tempfile.TemporaryDirectory() as folder:
        for part in ("lists/partial", "archives/partial"):
            Path(folder, part).mkdir(parents=True)
        places = [f"Dir::State::Lists={folder}/lists", f"Dir::Cache={folder}", "Debug::NoLocking=1"]
        apt = ["apt-get", "--quiet", "--yes", *(f"--option={place}" for place in places)]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends", *packages]
        subprocess.run([*apt, *download], check=True)
        for archive in Path(folder).glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
