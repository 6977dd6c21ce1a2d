"""Loads the requests in examples/, with their kernels' text in place of paths."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a clone has it at the top, where people look for it.
_FOLDER = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "examples"


class Example(BaseModel):
    name: str
    about: str
    path: str = Field(description="The route that takes both bodies.")
    faulty: dict[str, Any] = Field(description="A whole request that shows the fault.")
    fixed: dict[str, Any] = Field(description="The same request with the fault mended. It runs clean.")


def load() -> list[Example]:
    index = tomllib.loads((_FOLDER / "index.toml").read_text("utf-8"))
    return [
        Example(name=name, **entry, faulty=_body(_FOLDER / name, "faulty"), fixed=_body(_FOLDER / name, "fixed"))
        for name, entry in index.items()
    ]


def _body(folder: Path, version: str) -> dict[str, Any]:
    body: dict[str, Any] = json.loads((folder / f"{version}.json").read_bytes())
    for launch in body.get("nodes", [body]):
        if "source_file" in launch:
            launch["source"] = (folder / launch.pop("source_file")).read_text("utf-8")
    return body
