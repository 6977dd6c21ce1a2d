"""An upload: an ONNX file, and the files of its external data."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from app.models.importer import external
from app.serving.repository import DEEPEST, Files
from app.settings import Settings
from schemas.base import Content
from schemas.errors import Problem, Refusal

_LONGEST_NAME, _MOST_NAMED = 255, 20


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _MOST_NAMED:,} more" * (len(ordered) > _MOST_NAMED)
    return ", ".join(repr(name[:_LONGEST_NAME]) for name in ordered[:_MOST_NAMED]) + more


def _refuse(message: str) -> Refusal:
    return Refusal.of("invalid_request", message)


def _relative(name: str) -> str:
    """Normalises a file's path. Refuses one that could leave the version's folder, or that no folder could hold."""
    parts = PurePosixPath(name).parts
    if name.startswith("/") or ".." in parts or "\\" in name:
        raise _refuse(f"the file {_listed([name])} would be outside the model's folder; give a relative path, with '/'")
    if not (name.isprintable() and 0 < len(parts) <= DEEPEST and len(name.encode()) <= _LONGEST_NAME):
        rule = f"1 to {_LONGEST_NAME} bytes of printable characters, in at most {DEEPEST} parts"
        raise _refuse(f"the file {_listed([name])} needs a name of {rule}")
    return "/".join(parts)


@dataclass(frozen=True)
class Upload:
    """The bytes of an ONNX file, and those of its external data by their paths from it."""

    model: Content
    data: Mapping[str, Content] = field(default_factory=dict)

    @classmethod
    def of_files(cls, files: Sequence[tuple[str, Content]], settings: Settings) -> "Upload":
        """Picks out the ONNX file by its name. The others must be exactly those to which it refers."""
        if len(files) == 1:
            files = [("model.onnx", files[0][1])]
        data: dict[str, Content] = {}
        for name, content in files:
            if (path := _relative(name)) in data:
                raise _refuse(f"the upload has two files named {path!r}")
            data[path] = content
        if len(models := [name for name in data if name.lower().endswith(".onnx")]) != 1:
            found = _listed(models or data) or "no file"
            raise _refuse(f"an upload needs exactly one file whose name ends in .onnx, but this has {found}")
        model = data.pop(models[0])
        needed = external.locations(model, settings)
        if outside := [name for name in needed if name.startswith("/") or name.split("/")[0] == ".."]:
            raise _refuse(f"the model has data in {_listed(outside)}, which is outside the model's folder")
        faults = []
        if missing := needed - data.keys():
            faults.append(f"the upload lacks {_listed(missing)}, in which the model has data")
        if extra := data.keys() - needed:
            faults.append(f"the upload has {_listed(extra)}, to which the model does not refer")
        if faults:
            raise Refusal([Problem(code="invalid_request", message="; ".join(faults))])
        return cls(model, data)

    def placed(self, version: int, file_name: str) -> Files:
        """Its files as they lie in a version's folder, where the ONNX file is `file_name`."""
        data = {posixpath.join(posixpath.dirname(file_name), name): content for name, content in self.data.items()}
        if file_name in data:
            raise _refuse(f"the model has data in {file_name!r}, the name under which the model itself is stored")
        return {(version, name): content for name, content in {file_name: self.model, **data}.items()}
