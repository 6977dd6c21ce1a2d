"""The JSON format: the service's own reply for one request, and a list of them for several."""

from collections.abc import Mapping
from typing import Any

import orjson

from app import files
from app.cli.check.cases import CaseResult
from app.sources import File
from schemas.baseline import BaselineReport


def report(results: list[CaseResult], baseline: BaselineReport | None = None) -> bytes:
    if len(results) == 1 and results[0].case is None:
        return orjson.dumps(_body(results[0], baseline)) + b"\n"
    return orjson.dumps([_entry(result) for result in results]) + b"\n"


def _entry(result: CaseResult) -> dict[str, Any]:
    entry: dict[str, Any] = {"file": files.shown(result.path), "case": result.case, "status": result.status}
    entry["paths"] = _paths(result.files.get(None, {}))
    if nodes := {node: _paths(own) for node, own in result.files.items() if node is not None}:
        entry["node_paths"] = nodes
    return entry | {"error" if result.status == "error" else "reply": _body(result, None)}


def _paths(own: Mapping[str, File]) -> dict[str, str]:
    return {name: files.shown(file.path) for name, file in own.items() if file.path}


def _body(result: CaseResult, baseline: BaselineReport | None) -> Any:
    """As the service wrote it, but for what a baseline has changed."""
    if result.baselined is None or result.status == "error":
        return orjson.Fragment(result.json)
    body = orjson.loads(result.json)
    findings = [each.model_dump(mode="json", exclude_none=True) for each in result.findings]
    judged = {"status": result.status, "not_checked": [gap.model_dump(exclude_none=True) for gap in result.not_checked]}
    if result.search:
        failures = [each for key in ("failures", "warnings", "ignored") for each in body.get(key, ())]
        failures = [each | {"finding": finding} for each, finding in zip(failures, findings, strict=True)]
        for key, severity in (("failures", "error"), ("warnings", "warning"), ("ignored", "ignored")):
            body[key] = [each for each in failures if each["finding"]["severity"] == severity]
        body |= judged
    else:
        body["diagnostics"] |= judged | {"findings": findings}
    return body | ({"baseline": baseline.model_dump(exclude_none=True)} if baseline else {})
