import json
import re

import pytest
from jsonschema import validate

from app.api.example_model import NAME, REQUEST
from scripts.record_replies import refusals
from tests.api.samples import fill, listing, put, scaler
from tests.server import serving


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


def operations(document):
    return [(path, each) for path, methods in document["paths"].items() for each in methods.values()]


def referred(document, schema, seen):
    """The names of the schemas that it leads to."""
    for name in set(re.findall(r"#/components/schemas/(\w+)", json.dumps(schema))) - seen:
        seen.add(name)
        referred(document, document["components"]["schemas"][name], seen)
    return seen


def test_every_path_parameter_is_declared_with_an_example(document):
    for template, operation in operations(document):
        declared = {each["name"] for each in operation.get("parameters", []) if "example" in each}
        assert declared == set(re.findall(r"{(\w+)}", template)), template


def test_every_field_of_a_request_is_described(document):
    names = referred(document, [each.get("requestBody") for _, each in operations(document)], set())
    assert {"GemmRequest", "Tensor", "KernelNode", "RequestParameters"} <= names
    fields = [(name, *each) for name in names for each in document["components"]["schemas"][name]["properties"].items()]
    assert [f"{name}.{key}" for name, key, field in fields if "description" not in field] == [], "see guide/words.toml"


def test_a_requests_own_fields_come_first(document):
    order = {name: list(each.get("properties", ())) for name, each in document["components"]["schemas"].items()}
    assert order["GemmRequest"][:3] == ["a", "b", "c"]
    assert order["GemmRequest"].index("post_ops") < order["GemmRequest"].index("checks")
    assert order["Argument"][:2] == ["name", "role"]
    assert order["InferenceRequest"][0] == "inputs"


def test_every_example_of_a_reply_is_short_and_fits_its_schema(document):
    successes = [each["responses"]["200"] for _, each in operations(document)]
    for response in [*successes, *document["components"]["responses"].values()]:
        content = next(iter(response["content"].values()))
        assert "example" in content, "run python -m scripts.record_replies"
        assert json.dumps(content["example"], indent=1).count("\n") < 120
        validate(content["example"], content["schema"] | {"components": document["components"]})


def test_each_example_of_an_error_is_what_a_server_answers():
    with serving(FENCEPOST_API_KEYS="key") as server:
        server.client.headers["Authorization"] = "Bearer key"
        put(server.client, "mine", scaler(2))
        paths, components = map(server.client.get("/openapi.json").json().get, ("paths", "components"))
        for key, response in refusals(server.client).items():
            example = components["responses"][key]["content"]["application/json"]["example"]
            assert (response.status_code, response.json()["code"]) == (int(key[:3]), example["code"])
            route = paths[re.sub("mines?", "{name}", response.url.path)][response.request.method.lower()]
            assert route["responses"][key[:3]] == {"$ref": f"#/components/responses/{key}"}


def test_the_example_model_answers_after_any_change_and_leaves_the_folder_alone(client, folder):
    before = listing(folder)
    for method, path, body in [
        ("POST", f"/v2/repository/models/{NAME}/unload", None),
        ("DELETE", f"/v1/models/{NAME}", None),
        ("PUT", f"/v1/models/{NAME}", scaler(2)),
    ]:
        reply = client.request(method, path, content=body).raise_for_status().json()
        # relu([1, 2] @ [[1, 2], [3, 4]] + [1, -20])
        assert client.post(f"/v2/models/{NAME}/infer", json=REQUEST).json()["outputs"][0]["data"] == [8, 0]
    assert reply["state"] == "UNAVAILABLE"
    assert "not kept" in reply["reason"]
    assert listing(folder) == before
    assert NAME not in [each["name"] for each in client.post("/v2/repository/index").json()]


def test_a_users_model_of_the_examples_name_comes_first(client, folder):
    fill(folder, {f"{NAME}/1/model.onnx": scaler(3)})
    client.post(f"/v2/repository/models/{NAME}/load").raise_for_status()
    answers = [client.post(f"/v2/models/{NAME}/infer", json=REQUEST).json()["outputs"][0]["data"]]
    client.delete(f"/v1/models/{NAME}").raise_for_status()
    answers += [client.post(f"/v2/models/{NAME}/infer", json=REQUEST).json()["outputs"][0]["data"]]
    assert answers == [[3, 6], [8, 0]]


def test_the_kernel_examples_show_a_fault_and_its_cure(client, document):
    content = document["paths"]["/v1/kernels/run"]["post"]["requestBody"]["content"]
    examples = content["application/json"]["examples"].values()
    replies = [client.post("/v1/kernels/run", json=example["value"]).json() for example in examples]
    assert [reply["diagnostics"]["status"] for reply in replies] == ["faults", "clean"]


def test_every_reference_resolves(client, document):
    references = set(re.findall(r'"(#/[^"]*)"', client.get("/openapi.json").text))
    assert "#/components/schemas/GemmRequest" in references
    assert references <= {
        f"#/components/{kind}/{name}" for kind, names in document["components"].items() for name in names
    }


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
