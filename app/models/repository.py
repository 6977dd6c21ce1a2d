"""The folder of models, in Triton's layout: NAME/VERSION/model.onnx, and NAME/config.pbtxt.

Every change is one rename, into or out of a scratch folder whose name no model can have. So a crash at any moment
leaves each version whole or absent.
"""

import contextlib
import errno
import fcntl
import os
import re
import reprlib
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from app.models import config
from app.models.config import Config
from schemas.errors import Code, Loc, Refusal

MODEL_FILE = "model.onnx"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")
_SCRATCH = ".fencepost-"
_CODES: dict[int | None, Code] = {
    errno.EACCES: "forbidden",
    errno.EPERM: "forbidden",
    errno.EROFS: "forbidden",
    errno.ENOSPC: "limit_exceeded",
    errno.EDQUOT: "limit_exceeded",
    errno.EFBIG: "limit_exceeded",
}


def plain_name(name: str, loc: Loc = ("name",)) -> str:
    if not _NAME.fullmatch(name):
        rule = "up to 128 letters, digits, '_', '-' and '.', of which the first is not '-' or '.'"
        raise Refusal.of("invalid_request", f"{reprlib.repr(name)} is not a plain name: {rule}", loc)
    return name


def version_number(text: str, loc: Loc = ("version",)) -> int:
    if not _VERSION.fullmatch(text):
        rule = "a whole number from 1, of at most 18 digits, with no leading zero"
        raise Refusal.of("invalid_request", f"{reprlib.repr(text)} is not a version: {rule}", loc)
    return int(text)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _flush(*paths: Path) -> None:
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)


def _make(folder: Path) -> None:
    if not folder.is_dir():
        _make(folder.parent)
        folder.mkdir(exist_ok=True)
        _flush(folder.parent)


def _folders(parent: Path, pattern: re.Pattern[str]) -> list[str]:
    try:
        return [each.name for each in parent.iterdir() if pattern.fullmatch(each.name) and each.is_dir()]
    except OSError:
        return []


def versions_in(folder: Path) -> list[int]:
    return sorted(map(int, _folders(folder, _VERSION)))


class Repository:
    """Callers make one change at a time to a model. Names must have passed `plain_name`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def contents(self) -> dict[str, list[int]]:
        found = {name: self.versions(name) for name in sorted(_folders(self.root, _NAME))}
        return {name: versions for name, versions in found.items() if versions}

    def versions(self, name: str) -> list[int]:
        return versions_in(self.root / name)

    def config(self, name: str) -> Config:
        try:
            return Config.from_text((self.root / name / config.FILE_NAME).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Config()
        except OSError as error:
            raise Refusal.of("invalid_request", f"{config.FILE_NAME} cannot be read: {error.strerror}") from None

    @contextlib.contextmanager
    def draft(self, files: Mapping[tuple[int, str], bytes]) -> Iterator[Path]:
        """A model's folder that nothing else sees, with these files by version and name. It is removed afterwards."""
        with self._scratch() as scratch:
            folder = scratch / "draft"
            for (version, name), content in files.items():
                (folder / str(version)).mkdir(parents=True, exist_ok=True)
                (folder / str(version) / name).write_bytes(content)
            yield folder

    def commit(self, draft: Path, name: str, version: int) -> None:
        """Moves a draft's only version into place, and returns once it is on the disk."""
        source, target = draft / str(version), self.root / name / str(version)
        _flush(*source.iterdir(), source, draft)
        if not target.parent.exists():
            source, target = draft, target.parent
        try:
            source.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
            message = f"something else is already at {name}/{version} in the folder of models"
            raise Refusal.of("invalid_request", message) from None
        _flush(target.parent)

    def remove(self, name: str, version: int | None) -> bool:
        """One version, or else the model's whole folder. Says whether there was any such thing."""
        folder, versions = self.root / name, self.versions(name)
        if version not in versions and not (version is None and (versions or (folder / config.FILE_NAME).is_file())):
            return False
        with self._scratch() as scratch:
            alone = [each.name for each in folder.iterdir()] == [str(version)]
            target = folder if version is None or alone else folder / str(version)
            target.rename(scratch / "removed")
            _flush(target.parent)
        return True

    def sweep(self) -> None:
        """Removes what interrupted changes left, but not what another server on this folder is still writing."""
        for scratch in self.root.glob(f"{_SCRATCH}*"):
            with contextlib.suppress(OSError), _opened(scratch) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(scratch)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        scratch = self.root / f"{_SCRATCH}{uuid.uuid4().hex}"
        try:
            _make(self.root)
            scratch.mkdir()
            with _opened(scratch) as descriptor:
                with contextlib.suppress(OSError):  # NFS cannot lock a folder.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield scratch
        except OSError as error:
            message = f"the folder of models (FENCEPOST_MODELS) cannot be changed: {error.strerror}"
            raise Refusal.of(_CODES.get(error.errno, "internal_error"), message) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
