"""The folder of models, in Triton's layout: NAME/VERSION/model.onnx, and NAME/config.pbtxt.

Every change is one rename, into or out of a scratch folder whose name no model can have. So a crash at any moment
leaves each version whole or absent, and several servers may share the folder: a rename never replaces a version.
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
from schemas.recycling import Content

MODEL_FILE = "model.onnx"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")
_SCRATCH = ".fencepost-"
# A file, since NFS tells other machines nothing of a lock on a folder.
_LOCK = "lock"
_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)
# Each attempt but the last was undone by another server's change.
_PIECE_BYTES = 2**24
_MOST_ATTEMPTS = 32
_CODES: dict[int | None, Code] = {
    errno.EACCES: "forbidden",
    errno.EPERM: "forbidden",
    errno.EROFS: "forbidden",
    errno.ENOSPC: "limit_exceeded",
    errno.EDQUOT: "limit_exceeded",
    errno.EFBIG: "limit_exceeded",
}
# Tells a version's files from others that had its number before.
Stamp = tuple[int, ...]
# By version and name.
Files = Mapping[tuple[int, str], Content]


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
def _opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _flush(*paths: Path) -> None:
    for path in paths:
        # Another server may have deleted the model already.
        with contextlib.suppress(FileNotFoundError), _opened(path) as descriptor:
            os.fsync(descriptor)


def _write(path: Path, content: Content) -> None:
    """A large file leaves the page cache piece by piece, where it would take as much memory again as its model."""
    with path.open("wb") as file:
        for start in range(0, len(content), _PIECE_BYTES):
            if start and hasattr(os, "posix_fadvise"):
                file.flush()
                os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, start, os.POSIX_FADV_DONTNEED)
            file.write(memoryview(content)[start : start + _PIECE_BYTES])


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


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


def _claim(scratch: Path, cleanup: contextlib.ExitStack) -> bool:
    """Makes the folder and locks it. False if it was swept in between."""
    scratch.mkdir()
    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        descriptor = cleanup.enter_context(_opened(scratch / _LOCK, os.O_RDWR | os.O_CREAT))
        # Where there are no locks, nothing is swept either.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return scratch.exists()


def versions_in(folder: Path) -> list[int]:
    return sorted(map(int, _folders(folder, _VERSION)))


class Repository:
    """Names must have passed `plain_name`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def contents(self) -> dict[str, list[int]]:
        found = {name: self.versions(name) for name in sorted(_folders(self.root, _NAME))}
        return {name: versions for name, versions in found.items() if versions}

    def versions(self, name: str) -> list[int]:
        return versions_in(self.root / name)

    def stamps(self, name: str, draft: Path | None = None) -> dict[int, Stamp]:
        """By version, of the model or of a draft for it. Takes any name. Raises OSError where it cannot tell."""
        if not _NAME.fullmatch(name):
            return {}
        folder = draft or self.root / name
        try:
            with os.scandir(folder) as entries:
                versions = [each.name for each in entries if _VERSION.fullmatch(each.name) and each.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return {}
        settings = _stamp(self.root / name / config.FILE_NAME)
        return {int(version): _stamp(folder / version / MODEL_FILE) + settings for version in versions}

    def config(self, name: str) -> Config:
        try:
            return Config.from_text((self.root / name / config.FILE_NAME).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Config()
        except OSError as error:
            raise Refusal.of("invalid_request", f"{config.FILE_NAME} cannot be read: {error.strerror}") from None

    @contextlib.contextmanager
    def draft(self, files: Files) -> Iterator[Path]:
        """A model's folder that nothing else sees, with these files. It is removed afterwards."""
        with self._scratch() as scratch:
            folder = scratch / "draft"
            for (version, name), content in files.items():
                (folder / str(version)).mkdir(parents=True, exist_ok=True)
                _write(folder / str(version) / name, content)
            yield folder

    def commit(self, draft: Path, name: str, version: int, or_higher: bool = False) -> int:
        """Moves a draft's only version into place, and returns its number once it is on the disk.

        `or_higher` puts it above whatever other servers have added meanwhile.
        """
        source, folder = draft / str(version), self.root / name
        _flush(*source.iterdir(), source)
        for _ in range(_MOST_ATTEMPTS):
            above = [each + 1 for each in self.versions(name)] if or_higher else []
            number = version_number(str(max([version, *above])))
            source = source.rename(draft / str(number))
            _flush(draft)
            moved, target = (source, folder / str(number)) if folder.exists() else (draft, folder)
            try:
                moved.rename(target)
            except OSError as error:
                if error.errno not in (*_TAKEN, errno.ENOENT):
                    raise
            else:
                _flush(target.parent)
                return number
        message = f"something else is already at {name}/{number} in the folder of models"
        raise Refusal.of("invalid_request", message)

    def remove(self, name: str, version: int | None) -> bool:
        """One version, or else the model's whole folder. Says whether there was any such thing."""
        folder, versions = self.root / name, self.versions(name)
        if version not in versions and not (version is None and (versions or (folder / config.FILE_NAME).is_file())):
            return False
        with self._scratch() as scratch:
            target = folder if version is None else folder / str(version)
            try:
                target.rename(scratch / "removed")
            except FileNotFoundError:
                return False
            _flush(target.parent)
        # In a step of its own, which fails if another server has just added a version.
        with contextlib.suppress(OSError):
            folder.rmdir()
        return True

    def sweep(self) -> None:
        """Removes what interrupted changes left, but not what another server on this folder is still writing."""
        for scratch in list(self.root.glob(f"{_SCRATCH}*")):
            with contextlib.suppress(OSError):
                with _opened(scratch / _LOCK, os.O_RDWR | os.O_CREAT) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    doomed = scratch.rename(self._scratch_path())
                shutil.rmtree(doomed)

    def _scratch_path(self) -> Path:
        return self.root / f"{_SCRATCH}{uuid.uuid4().hex}"

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        try:
            _make(self.root)
            with contextlib.ExitStack() as cleanup:
                # Until it is locked, a server that is starting takes it for a leftover.
                while not _claim(scratch := self._scratch_path(), cleanup):
                    pass
                yield scratch
        except OSError as error:
            message = f"the folder of models (FENCEPOST_MODELS) cannot be changed: {error.strerror}"
            raise Refusal.of(_CODES.get(error.errno, "internal_error"), message) from error
