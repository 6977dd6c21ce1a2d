"""The folder of models, in Triton's layout: NAME/VERSION/model.onnx, and NAME/config.pbtxt.

Each version comes or goes by one rename, into or out of a scratch folder whose name no model can have. So a crash at
any moment leaves it whole or absent. Beside each model is its history, `.versions.NAME`, which gains a version's number
whenever a server adds or deletes it. The history outlives the model, and its lock makes servers take turns.
"""

import contextlib
import errno
import fcntl
import os
import re
import reprlib
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from app import request_context
from app.serving import config
from app.serving.config import MODEL_FILE, Config
from schemas.base import Content
from schemas.errors import Code, Loc, Refusal

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")
# The most parts in the path of a file that a caller sends.
DEEPEST = 8
_SCRATCH = ".fencepost-"
# A file, since NFS tells other machines nothing of a lock on a folder.
_LOCK = "lock"
_HISTORY = ".versions."
_LOCK_WAIT_S, _LOCK_POLL_S = 30, 0.01
# Weights are for the owner and the group alone, whatever the umask.
_FILE_MODE, _FOLDER_MODE = 0o660, 0o770
_CODES: dict[int | None, Code] = {
    errno.EACCES: "forbidden",
    errno.EPERM: "forbidden",
    errno.EROFS: "forbidden",
    errno.ENOSPC: "limit_exceeded",
    errno.EDQUOT: "limit_exceeded",
    errno.EFBIG: "limit_exceeded",
}
# A file with one of these is as good as absent. Any other error may pass.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)
# Tells a file, or a version's files, from others that were in the same place before. Empty where there is none.
Stamp = tuple[object, ...]
# By version, and path in its folder.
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
    descriptor = os.open(path, flags, _FILE_MODE)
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
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _FILE_MODE), "wb") as file:
        file.write(content)


def file_stamp(path: Path | os.DirEntry[str]) -> Stamp:
    try:
        status = path.stat()
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        return ()
    # A copy can keep the size and the time of modification, and get the same inode, but not the time of change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        return []


def _files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    for entry in _entries(folder):
        yield from _files(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]


def _make(folder: Path, mode: int = _FOLDER_MODE) -> None:
    if not folder.is_dir():
        _make(folder.parent, 0o777)
        folder.mkdir(mode, exist_ok=True)
        _flush(folder.parent)


def _folders(parent: Path, pattern: re.Pattern[str]) -> list[str]:
    names = []
    for entry in _entries(parent):
        # A link may lead where the server cannot look.
        with contextlib.suppress(OSError):
            if pattern.fullmatch(entry.name) and entry.is_dir():
                names.append(entry.name)
    return names


def _claim(scratch: Path, cleanup: contextlib.ExitStack) -> bool:
    """Makes the folder and locks it. False if it was swept in between."""
    scratch.mkdir(_FOLDER_MODE)
    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        descriptor = cleanup.enter_context(_opened(scratch / _LOCK, os.O_RDWR | os.O_CREAT))
        # Where there are no locks, nothing is swept either.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return scratch.exists()


def _lock(descriptor: int) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_LOCK_POLL_S)
            continue
        except OSError:
            # Where there are no locks, a rename still never replaces a version.
            pass
        return
    raise Refusal.of("overloaded", f"another server has been changing this model for over {_LOCK_WAIT_S} s")


def _append(history: int, numbers: Iterable[int]) -> None:
    # With the line's end first, a write that is cut short does not join the next.
    with os.fdopen(history, "ab", closefd=False) as file:
        file.writelines(b"\n%d" % number for number in numbers)
    os.fsync(history)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"the folder of models (FENCEPOST_MODELS) cannot be changed: {error.strerror}"
        raise Refusal.of(_CODES.get(error.errno, "internal_error"), message) from error


def versions_in(folder: Path) -> list[int]:
    """Raises OSError where it cannot tell."""
    return sorted(map(int, _folders(folder, _VERSION)))


def model_file(version_folder: Path, settings: Config) -> Path | None:
    """A version's ONNX file. As in Triton, its name may be a folder's, with model.onnx and its data inside."""
    named = version_folder / settings.file_name
    return next(filter(os.path.isfile, (named, named / MODEL_FILE)), None)


def file_in(folder: Path, name: str) -> Path:
    """A file that a configuration names. Refuses what is not a plain file within the model's folder."""
    if "\0" not in name:
        path = Path(os.path.realpath(folder / name))
        if not path.is_relative_to(os.path.realpath(folder)):
            raise Refusal.of("invalid_request", f"{name[:200]!r} is outside the model's folder")
        if os.path.isfile(path):  # noqa: PTH113
            return path
    raise Refusal.of("invalid_request", f"{name[:200]!r} is not a file in the model's folder")


def no_model_file(name: str, number: int, settings: Config) -> str:
    """The message for a version without its file. It may be a broken model, so it is neither skipped nor deleted."""
    return (
        f"{name}/{number} has no {settings.file_name}, yet every folder that is named by a number is a version; "
        "put the model in it, or rename or remove that folder by hand"
    )


def stamp(version_folder: Path, settings: Config) -> Stamp:
    """A fingerprint of the model's file and all beside or below it. Raises OSError if it cannot tell."""
    if (path := model_file(version_folder, settings)) is None:
        return ()
    return tuple(sorted((each.name, file_stamp(each)) for each in _files(path.parent)))


class Repository:
    """The folder of models. Names must have passed `plain_name`, except in `versions`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self) -> list[str]:
        with contextlib.suppress(OSError):
            return sorted(_folders(self.root, _NAME))
        return []

    def versions(self, name: str) -> list[int]:
        """Raises OSError where it cannot tell."""
        return versions_in(self.root / name) if _NAME.fullmatch(name) else []

    def history(self, name: str) -> list[int]:
        """The version numbers, once for each time that a server added, first loaded or deleted one."""
        try:
            words = (self.root / f"{_HISTORY}{name}").read_text("latin-1").split()
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return []
        return list(map(int, filter(_VERSION.fullmatch, words)))

    def record(self, name: str, numbers: Iterable[int]) -> list[int]:
        """Adds versions that were copied in by hand to the history, if the folder can be written. Gives those added."""
        with contextlib.suppress(OSError, Refusal):
            if new := sorted(set(numbers) - set(self.history(name))):
                with self._changing(name) as history:
                    _append(history, new)
                return new
        return []

    def config_stamp(self, name: str) -> Stamp:
        return file_stamp(self.root / name / config.FILE_NAME)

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
        for version, name in files:
            if any((version, str(parent)) in files for parent in PurePosixPath(name).parents):
                raise Refusal.of("invalid_request", f"{version}/{name} lies inside something that is given as a file")
        with self._scratch() as scratch:
            folder = scratch / "draft"
            for (version, name), content in files.items():
                path = folder / str(version) / name
                for parent in reversed(path.relative_to(scratch).parents):
                    (scratch / parent).mkdir(_FOLDER_MODE, exist_ok=True)
                _write(path, content)
            yield folder

    def require_vacancy(self, name: str, version: int | None, only_new: bool) -> None:
        """Refuses a plain file's name, and a version that exists; or, with `only_new` and no version, any model."""
        with _explained():
            versions = self.versions(name)
            if os.path.lexists(self.root / name) and not (self.root / name).is_dir():
                message = f"{name} in the folder of models is not a folder; move it, or choose another name"
                raise Refusal.of("invalid_request", message, ("name",))
        if version in versions:
            message = f"the model {name!r} already has a version {version}; delete it first, or name no version"
            raise Refusal.of("already_exists" if only_new else "invalid_request", message, ("version",))
        if only_new and version is None and versions:
            raise Refusal.of("already_exists", f"the model {name!r} already exists, up to version {versions[-1]}")

    def next_number(self, name: str) -> int:
        with _explained():
            highest = max([0, *self.versions(name), *self.history(name)])
        if not _VERSION.fullmatch(str(highest + 1)):
            message = (
                f"the model {name!r} has had version {highest}, the highest that there can be; name one with "
                f"?version=N, or delete that version and remove {_HISTORY}{name} from the folder of models"
            )
            raise Refusal.of("invalid_request", message, ("version",))
        return highest + 1

    def commit(self, draft: Path, name: str, version: int | None = None, only_new: bool = False) -> int:
        """Moves a draft's only version into place, as `version` or else the next, unless the caller has hung up.

        Returns its number once it is on the disk.
        """
        (source,), folder, context = draft.iterdir(), self.root / name, request_context.current()
        _flush(*source.rglob("*"), source)
        context.require_caller()
        with self._changing(name) as history:
            self.require_vacancy(name, version, only_new)
            number = version or self.next_number(name)
            source = source.rename(draft / str(number))
            _flush(draft)
            _append(history, [number])
            moved, target = (source, folder / str(number)) if folder.exists() else (draft, folder)
            context.require_caller()
            try:
                moved.rename(target)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                    raise
                message = f"something else is already at {name}/{number} in the folder of models"
                raise Refusal.of("invalid_request", message) from None
        _flush(target.parent, self.root)
        return number

    def remove(self, name: str, version: int | None) -> list[int]:
        """Deletes one version or else all, and gives their numbers. Deletes none unless all are ONNX models."""
        folder = self.root / name
        # Also before the lock, so that a refusal leaves no history.
        with _explained():
            self._removable(name, version)
        with self._scratch() as scratch, self._changing(name) as history:
            removed = self._removable(name, version)
            _append(history, numbers := [int(each) for each in removed if each != config.FILE_NAME])
            whole = {each.name for each in _entries(folder)} == set(removed)
            # The lowest goes first, so that it never answers in the place of a higher one.
            for target in [folder] if whole else [folder / each for each in removed]:
                target.rename(scratch / f"removed-{target.name}")
            _flush(self.root if whole else folder)
        return numbers

    def _removable(self, name: str, version: int | None) -> list[str]:
        """The entries of the model's folder that are to go: one version, or else all and the configuration."""
        folder, versions = self.root / name, self.versions(name)
        try:
            settings = self.config(name)
        except Refusal as refusal:
            raise Refusal.of(
                "not_found", f"{name!r} is not a model that would be served, so it stays: {refusal}"
            ) from None
        asked = [each for each in versions if version in (None, each)]
        lacking = [each for each in asked if not model_file(folder / str(each), settings)]
        if lacking:
            code: Code = "not_found" if lacking == asked else "invalid_request"
            raise Refusal.of(code, f"nothing was deleted: {no_model_file(name, lacking[-1], settings)}")
        ours = list(map(str, asked))
        if version is None and (folder / config.FILE_NAME).is_file():
            ours.append(config.FILE_NAME)
        if not ours:
            where = f"{name}/{version or 'VERSION'}/{settings.file_name}"
            raise Refusal.of("not_found", f"the folder of models has no {where}, so nothing was deleted")
        return ours

    def sweep(self) -> None:
        """Removes what interrupted changes left, but not what another server on this folder is still writing."""
        for scratch in list(self.root.glob(f"{_SCRATCH}*")):
            with contextlib.suppress(OSError):
                with _opened(scratch / _LOCK, os.O_RDWR | os.O_CREAT) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    removed = scratch.rename(self._scratch_path())
                shutil.rmtree(removed)

    def _scratch_path(self) -> Path:
        return self.root / f"{_SCRATCH}{uuid.uuid4().hex}"

    @contextlib.contextmanager
    def _changing(self, name: str) -> Iterator[int]:
        """Gives the descriptor of the model's history, locked."""
        with _opened(self.root / f"{_HISTORY}{name}", os.O_RDWR | os.O_CREAT | os.O_APPEND) as history:
            _lock(history)
            yield history

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        with _explained(), contextlib.ExitStack() as cleanup:
            _make(self.root)
            # Until it is locked, a server that is starting takes it for a leftover.
            while not _claim(scratch := self._scratch_path(), cleanup):
                pass
            yield scratch
