"""Brings `.venv` up to date for the Makefile: `python scripts/bootstrap.py [EXTRA...]`.

It runs before anything is installed, so it uses the standard library alone.
"""

import fcntl
import hashlib
import json
import shutil
import subprocess
import sys
import venv
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCK = ROOT / "requirements.lock"
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
RECORD = VENV / "installed.json"
SYSTEM_WHEELS = Path("/usr/share/python-wheels")


@dataclass(frozen=True)
class Installation:
    """What a finished install was made from. While one is under way, there is no record."""

    root: str
    interpreter: str
    requirements: str
    extras: list[str]


def _wanted(extras: set[str]) -> Installation:
    requirements = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes()).hexdigest()
    return Installation(str(ROOT), f"{sys.base_prefix} {sys.version}", requirements, sorted(extras))


def _recorded() -> Installation | None:
    try:
        return Installation(**json.loads(RECORD.read_text()))
    except (OSError, ValueError, TypeError):
        return None


def _succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _add_pip() -> bool:
    """Debian and Ubuntu ship Python without ensurepip, but often have a pip somewhere else."""
    if _succeeds(PYTHON, "-m", "ensurepip", "--default-pip"):
        return True
    for wheel in SYSTEM_WHEELS.glob("pip-*.whl"):
        if _succeeds(PYTHON, wheel / "pip", "install", "--no-index", wheel):
            return True
    pips = [[sys.executable, "-m", "pip"], *([name] for name in ("pip3", "pip") if shutil.which(name))]
    return any(_succeeds(*pip, "--python", PYTHON, "install", "pip") for pip in pips)


def _create() -> None:
    if VENV.is_symlink():
        VENV.unlink()  # Clearing it would empty an environment that belongs to something else.
    venv.create(VENV, clear=True, symlinks=True)
    if not _add_pip():
        package = f"python3.{sys.version_info.minor}-venv"
        sys.exit(f"{sys.executable} cannot install pip; on Debian or Ubuntu, run: sudo apt install {package}")
    # The pip that comes with Python 3.11 takes twice as long over the install. It will do, if this fails.
    _succeeds(PYTHON, "-m", "pip", "install", "--constraint", LOCK, "pip")


def update(extras: set[str]) -> None:
    wanted, recorded = _wanted(extras), _recorded()
    # A venv holds absolute paths to the checkout and the interpreter, and cannot follow either.
    if recorded and (recorded.root, recorded.interpreter) == (wanted.root, wanted.interpreter):
        wanted = _wanted(extras | set(recorded.extras))
        reusable = PYTHON.exists()
    else:
        reusable = False
    if reusable and wanted == recorded:
        return
    project = f".[{','.join(wanted.extras)}]" if wanted.extras else "."
    print(f"Installing {project} into .venv", file=sys.stderr, flush=True)
    RECORD.unlink(missing_ok=True)
    if not reusable:
        _create()
    options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--constraint", LOCK.name]
    install = [str(PYTHON), "-m", "pip", "install", *options, "--editable", project]
    if subprocess.run(install, cwd=ROOT, check=False).returncode:
        sys.exit("pip failed, for the reason above; the next run starts the install afresh")
    # Pip would do this on one core. Some packages hold files that are not meant to compile.
    _succeeds(PYTHON, "-m", "compileall", "-q", "-j", "0", VENV / "lib")
    RECORD.write_text(json.dumps(asdict(wanted)))


def main() -> None:
    try:
        # `make run` and `make test` may start together, and each would clear the other's install.
        with Path(__file__).open() as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            update(set(sys.argv[1:]))
    except OSError as error:
        sys.exit(f"cannot set up .venv: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted; the next run starts the install afresh")


if __name__ == "__main__":
    main()
