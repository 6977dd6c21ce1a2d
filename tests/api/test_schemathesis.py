"""Schemathesis makes requests from the OpenAPI document, valid and not, and holds each reply to that document."""

import os
from collections import Counter

import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.api.samples import put, scaler
from tests.server import PATIENCE_S

THOROUGH = bool(os.environ.get("THOROUGH"))
EXAMPLES = 100 if THOROUGH else 4
CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]
MODEL = {"name": "fuzzed", "version": "1"}


def on_our_device(body):
    """A device that is not there is rightly a 503, and has a test of its own. Here every 503 is a failure."""
    if not isinstance(body, dict):
        return body
    kept = {key: value for key, value in body.items() if key != "device" or not isinstance(value, str)}
    return kept | ({"parameters": on_our_device(kept["parameters"])} if "parameters" in kept else {})


def example_of(operation):
    content = operation.definition.raw.get("requestBody", {}).get("content", {}).get("application/json", {})
    return next((each["value"] for each in content.get("examples", {}).values()), None)


def try_out(operation, reached):
    """Few made-up bodies get far, so some lend only a key to the route's example. Each of those may cost a build."""
    example = example_of(operation)
    may_graft = example and (THOROUGH or operation.path.endswith(("/validate", "/infer", "/sum", "/signature")))

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(st.one_of(*map(operation.as_strategy, GenerationMode)), st.randoms(use_true_random=False))
    def attempt(case, rng):
        if case.path_parameters and rng.random() < 0.7:
            case.path_parameters = {key: MODEL[key] for key in case.path_parameters}
        if may_graft and isinstance(case.body, dict) and case.media_type == "application/json" and rng.random() < 0.7:
            case.body = example | dict(rng.sample(list(case.body.items()), min(len(case.body), rng.randint(0, 2))))
        if case.media_type == "application/octet-stream" and rng.random() < 0.5:
            case.body = scaler(3)
        case.body = on_our_device(case.body)
        response = case.call(timeout=PATIENCE_S)
        reached.append(response.status_code)
        case.validate_response(response, checks=CHECKS)

    attempt()


def test_no_operation_answers_5xx_or_departs_from_the_schema(client):
    schema = schemathesis.openapi.from_dict(document := client.get("/openapi.json").json())
    schema.config.update(base_url=str(client.base_url))
    statuses, failures = {}, []
    for found in schema.get_all_operations():
        operation = found.ok()
        client.delete("/v1/models/fuzzed")
        put(client, "fuzzed", scaler(2))
        try:
            try_out(operation, statuses.setdefault(operation.label, []))
        except (Exception, BaseExceptionGroup) as error:
            failures.append(f"{operation.label}: {error!r} {getattr(error, 'message', '')}"[:3000])
    client.delete("/v1/models/fuzzed")
    print(*(f"{label}: {Counter(each)}" for label, each in statuses.items()), sep="\n")
    assert not failures, "\n\n".join(failures)
    assert len(statuses) == sum(map(len, document["paths"].values()))
    assert all(statuses.values())
    assert {200, 404, 422} <= {status for each in statuses.values() for status in each}
