import re

import pytest

from tests.api.samples import put, scaler


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


def test_every_route_answers_and_every_post_has_an_example_that_runs(client, document):
    assert {"/v1/ops/gemm", "/v1/ops/gather/validate", "/v1/kernels/run"} <= set(document["paths"])
    put(client, "documented", scaler(2))
    for template, operations in document["paths"].items():
        for operation in operations.values():
            declared = {each["name"] for each in operation.get("parameters", []) if each["in"] == "path"}
            assert declared == set(re.findall(r"{(\w+)}", template)), template
        path = template.format(name="documented", version=1)
        if "get" in operations:
            assert client.get(path).status_code == 200, path
        if "post" in operations:
            examples = operations["post"]["requestBody"]["content"]["application/json"]["examples"]
            assert examples, path
            for example in examples.values():
                response = client.post(path, json=example["value"])
                assert response.status_code == 200, response.text
                assert "valid" not in response.json() or response.json()["valid"], response.text
        if path.endswith("/unload"):
            client.post(path.replace("/unload", "/load"))
    assert client.delete("/v1/models/documented").status_code == 200


def test_the_kernel_examples_show_a_fault_and_its_cure(client, document):
    content = document["paths"]["/v1/kernels/run"]["post"]["requestBody"]["content"]
    examples = content["application/json"]["examples"].values()
    replies = [client.post("/v1/kernels/run", json=example["value"]).json() for example in examples]
    assert [reply["diagnostics"]["status"] for reply in replies] == ["faults", "clean"]


def test_every_reference_resolves(client, document):
    references = set(re.findall(r'"(#/[^"]*)"', client.get("/openapi.json").text))
    assert "#/components/schemas/GemmRequest" in references
    assert references <= {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


def test_docs_loads_only_from_this_server(deviceless):
    page = deviceless.get("/docs")
    assert page.headers["content-security-policy"].startswith("default-src 'self';")
    links = [link for link in re.findall(r'(?:src|href)="([^"]*)"', page.text) if link != "data:,"]
    assert any("swagger-ui-bundle" in link for link in links)
    for link in links:
        assert link.startswith("static/")
        assert deviceless.get(link).status_code == 200


def test_the_catalogue_lists_the_ops_and_the_limits_in_force(deviceless):
    assert {"gemm", "gather"} <= {op["name"] for op in deviceless.get("/v1/ops").json()}
    limits = deviceless.get("/v1/limits").json()
    assert limits["max_body_bytes"] == 10_000
    assert not any("key" in name for name in limits)


def test_no_field_that_may_be_null_is_required_since_replies_leave_those_out(document):
    required = [
        f"{name}.{key}"
        for name, schema in document["components"]["schemas"].items()
        for key in schema.get("required", ())
        if {"type": "null"} in schema["properties"][key].get("anyOf", ())
    ]
    assert required == []


def test_no_list_or_object_has_the_bounds_of_a_string(document):
    def bounded_wrongly(schema):
        inner = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
        own = isinstance(schema, dict) and schema.get("type") in ("array", "object") and "minLength" in schema
        return own or any(map(bounded_wrongly, inner))

    assert document["components"]["schemas"]["GraphRequest"]["properties"]["nodes"]["minItems"] == 1
    assert not bounded_wrongly(document)
