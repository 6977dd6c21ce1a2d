import json
from dataclasses import replace
from pathlib import Path

import pytest

from app.cli.check import commands, local
from app.cli.check.runner import Checker
from app.cli.report.options import ReportOptions
from schemas.base import parse
from schemas.search import SearchRequest
from schemas.signature import SignatureRequest


class SharedService:
    """The suite's own workers as a client, so that no test waits for new ones."""

    def __init__(self, service):
        self._service = service

    def run(self, route, body, parts):
        return local.answer(lambda _: self._service, route, body, parts)

    def search(self, body, parts, on_progress):
        reply = self._service.search(parse(SearchRequest, body, parts), on_progress)
        return reply.model_dump_json(exclude_none=True).encode()

    def describe(self, body):
        return self._service.describe(parse(SignatureRequest, body)).model_dump_json().encode()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of text, bytes or JSON below an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def checker(service):
    return Checker(SharedService(service), {"checks": "bounds"})


@pytest.fixture
def check(checker):
    """The result of a file that has one case."""

    def check(path):
        (result,) = checker.check(path)
        return result

    return check


@pytest.fixture
def command(checker, capsys):
    """Runs the body of `fencepost check`, and gives its exit code, stdout and stderr."""

    def command(*paths, form="text", baseline=None, update=False, checks="bounds", **rest):
        options = ReportOptions(form, baseline=baseline and Path(baseline), updates_baseline=update, **rest)
        flags = {"warnings_fail": options.warnings_fail, "keeps_json": form == "json", "draws_maps": form == "html"}
        code = commands.check(replace(checker, overrides={"checks": checks}, **flags), [*map(Path, paths)], options)
        return code, *capsys.readouterr()

    return command
