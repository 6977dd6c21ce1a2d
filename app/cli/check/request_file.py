"""A request file: the body of a kernel's, a graph's or an op's run, with paths in place of text and tensors."""

import contextlib
import re
from collections import Counter
from pathlib import Path
from typing import Any

from app import files
from app.cli.check.cases import Case
from app.sources import File, Sources, split_include_options
from schemas.base import suggestion
from schemas.build_options import split_options
from schemas.kernel import FILE_KEYS, KernelRequest
from schemas.search import SEARCH_KEYS
from schemas.tensor import VALUE_SOURCES

Body = dict[str, Any]

KERNEL_ROUTE, SEARCH_ROUTE, GRAPH_ROUTE, OP_ROUTES = "kernels/run", "kernels/search", "graphs/run", "ops/"
_KEYS = (*KernelRequest.model_fields, *SEARCH_KEYS, *FILE_KEYS)
# Within each group, a case that gives one key drops the others.
_SOURCES = ("source", "source_file")
_KINDS = ("value", "local_bytes", "same_as", "null", "sampler")
# Below these keys, `file` names no tensor's.
_NOT_TENSORS = ("ignore", "headers", "let", "vary", "data", "value")


def read(path: Path, text: str) -> list[Case]:
    body = files.parse_json(path, text)
    if not isinstance(body, dict):
        raise files.fault(path, "a request must be a JSON object")
    if "fencepost_baseline" in body:
        raise files.fault(path, "this is a baseline, not a request; name it with --baseline")
    if is_kernel := _is_kernel(body):
        _require_known_keys(path, body, "", _KEYS)
    if (overrides := body.pop("cases", None)) is None:
        return [Case(path, None, text, body)]
    if not overrides or not _is_list_of(dict, overrides):
        raise files.fault(path, 'cases must be a list of one or more objects, such as [{"global_size": [64]}]')
    cases = []
    for index, override in enumerate(overrides):
        where = f"cases[{index}]"
        if is_kernel:
            _require_known_keys(path, override, f"{where}.", ("name", *(key for key in _KEYS if key != "cases")))
        if not isinstance(name := override.pop("name", f"case {index + 1}"), str):
            raise files.fault(path, f"{where}.name must be a string")
        cases.append(Case(path, name, text, _merged(path, body, override, where)))
    return cases


def _merged(path: Path, base: Body, override: Body, where: str) -> Body:
    """A request or a node, with a case's keys. Arguments, nodes and a graph's tensors are matched by name."""
    merged = _overlaid(base, override, _SOURCES)
    if override.get("args") is not None:
        old = _by_name(path, base.get("args", []), "args")
        merged["args"] = _merged_arguments(old, _by_name(path, override["args"], f"{where}.args"))
    if override.get("nodes") is not None:
        nodes = _by_name(path, base.get("nodes", []), "nodes")
        for name, node in _by_name(path, override["nodes"], f"{where}.nodes").items():
            nodes[name] = _merged(path, nodes.get(name, {}), node, f"{where}.nodes")
        merged["nodes"] = list(nodes.values())
    if isinstance(override.get("tensors"), dict) and isinstance(base.get("tensors"), dict):
        merged["tensors"] = _overlaid(base["tensors"], override["tensors"], ())
    return merged


def _is_kernel(body: Body) -> bool:
    if "nodes" in body:
        return False
    return not body.keys().isdisjoint((*_SOURCES, "args", "global_size")) or not ("op" in body or _fitting_ops(body))


def _fitting_ops(body: Body) -> list[str]:
    """The ops that have most of the body's keys, and lack none that they need."""
    # Only here, since a kernel that is sent to a server needs no op.
    from kernels.registry import OPS

    fits = {
        name: len(body.keys() & op.body.model_fields.keys())
        for name, op in OPS.items()
        if all(key in body for key, field in op.body.model_fields.items() if field.is_required())
    }
    return [name for name, count in fits.items() if count == max(fits.values())]


def route_of(case: Case) -> str:
    """Where the case's body is to be posted, below /v1."""
    body = case.body
    if _is_kernel(body):
        if "vary" not in body and (stray := [key for key in SEARCH_KEYS if key in body]):
            raise files.fault(case.path, f"{stray[0]} belongs to a search, which needs vary")
        return SEARCH_ROUTE if "vary" in body else KERNEL_ROUTE
    if "vary" in body:
        raise files.fault(case.path, "vary searches only a kernel's sizes; give a graph or an op cases")
    if "nodes" in body:
        return GRAPH_ROUTE
    from kernels.registry import OPS

    name, *others = [body["op"]] if "op" in body else _fitting_ops(body)
    if others:
        message = f'these keys fit {", ".join([name, *others])}; add a key such as "op": "{name}" to say which'
        raise files.fault(case.path, message)
    if not isinstance(name, str) or name not in OPS:
        raise files.fault(case.path, f"op: {name!r} is unknown; {suggestion(str(name), OPS)}")
    return OP_ROUTES + name


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _require_known_keys(path: Path, body: Body, prefix: str, known: tuple[str, ...]) -> None:
    for key in body:
        if key not in known:
            raise files.fault(path, f"{prefix}{key}: unknown key; {suggestion(key, known)}")


def _overlaid(base: Body, override: Body, exclusive: tuple[str, ...]) -> Body:
    dropped = exclusive if any(override.get(key) is not None for key in exclusive) else ()
    merged = {key: value for key, value in base.items() if key not in dropped} | override
    return {key: value for key, value in merged.items() if value is not None}


def _by_name(path: Path, arguments: Any, where: str) -> dict[str, Body]:
    if not _is_list_of(dict, arguments) or not all(isinstance(each.get("name"), str) for each in arguments):
        raise files.fault(path, f"{where} must be a list of objects, each with a name")
    for name, count in Counter(each["name"] for each in arguments).items():
        if count > 1:
            noun = "nodes" if where.endswith("nodes") else "arguments"
            raise files.fault(path, f"{where} has {count} {noun} named {name!r}", code="argument_mismatch")
    return {each["name"]: each for each in arguments}


def _kind(argument: Body) -> str | None:
    return next((key for key in (*_KINDS, "role") if argument.get(key) is not None), None)


def _merged_arguments(base: dict[str, Body], overrides: dict[str, Body]) -> list[Body]:
    merged = dict(base)
    for name, override in overrides.items():
        old = base.get(name, {})
        merged[name] = _overlaid(old if _kind(override) in (None, _kind(old)) else {}, override, VALUE_SOURCES)
    return list(merged.values())


def resolve(case: Case, route: str) -> None:
    """Reads what the case's paths name. Whatever else is wrong with its body is for the service to say."""
    # This also copies the nodes, which the file's cases share.
    case.body = _with_parts(case, case.body)
    if route == GRAPH_ROUTE:
        _by_name(case.path, case.body["nodes"], "nodes")
    if not route.startswith(OP_ROUTES):
        for node, body in case.kernels().items():
            _read_sources(case, node, body)


def _read_sources(case: Case, node: str | None, body: Body) -> None:
    path = case.path
    source_file, folders = body.pop("source_file", None), body.pop("include_dirs", None)
    if source_file is not None and not isinstance(source_file, str):
        raise files.fault(path, "source_file must be a path, as a string")
    if folders is not None and not _is_list_of(str, folders):
        raise files.fault(path, 'include_dirs must be a list of paths, such as ["../include"]')
    if (source_file is None) == (body.get("source") is None):
        message = "give either source, with the OpenCL C itself, or source_file, with its path"
        raise files.fault(path, message if node is None else f"node {node!r}: {message}")
    if isinstance(options := body.get("options"), str) and re.search(r"(^|\s)-I", options):
        # A string that cannot be split is for the service to refuse.
        with contextlib.suppress(ValueError):
            body["options"] = split_options(options)
    if isinstance(body.get("options"), list):
        body["options"], more = split_include_options(body["options"])
        folders = [*(folders or ()), *more] if more else folders
    if source_file is None and folders is None:
        return
    source, headers = body.pop("source", ""), body.pop("headers", {})
    if not isinstance(source, str) or not isinstance(headers, dict) or not _is_list_of(str, list(headers.values())):
        raise files.fault(path, "source must be a string, and headers an object of strings")
    include_dirs = [files.beside(path, folder) for folder in folders or ()]
    for folder in include_dirs:
        if not files.is_folder(folder):
            raise files.fault(path, f"include_dirs names {files.shown(folder)}, which is no folder", code="not_found")
    main = File(source)
    if source_file is not None:
        source_path = _named_file(case, "source_file", source_file)
        main = File(files.read_text(source_path), source_path)
    case.sources[node] = Sources(main, headers, path.parent, include_dirs)


def _named_file(case: Case, key: str, written: str) -> Path:
    if not files.is_file(path := files.beside(case.path, written)):
        message = f"{key} is {written!r}, but {files.shown(path)} is no file; paths start at the request's own folder"
        raise files.fault(case.path, message, files.line_with(case.text, written), code="not_found")
    return path


def _with_parts(case: Case, value: Any, keys_are_names: bool = False) -> Any:
    """A copy in which each tensor's `file` names a part of the case, and no longer a path."""
    if isinstance(value, list):
        return [_with_parts(case, item) for item in value]
    if not isinstance(value, dict):
        return value
    if keys_are_names:
        return {name: _with_parts(case, tensor) for name, tensor in value.items()}
    copy = {
        key: item if key in _NOT_TENSORS else _with_parts(case, item, key in ("tensors", "output_grads"))
        for key, item in value.items()
    }
    if isinstance(written := copy.get("file"), str):
        # The name is quoted in messages, so it stays as near to the path as a form's header allows.
        name = re.sub(r"[^\w./-]", "_", written, flags=re.ASCII)
        while name in case.parts or name == "request":
            name = f"./{name}"
        case.parts[name], copy["file"] = files.read_bytes(_named_file(case, "file", written)), name
    return copy
