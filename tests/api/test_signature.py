import pytest

from tests.server import refusal, serving

ROUTE = "/v1/kernels/signature"
SOURCE = """
#include "pair.h"
void helper(int kernel_size) {}
kernel __attribute__((reqd_work_group_size((N) * 2, sizeof(int), 1))) void first(void);
kernel void first(void) { get_global_id(1); }
void __kernel second(global const real *restrict a, global float3 *const b, constant Pair *c, local void *d,
                     global const int e[][4], const uint n, short2 v, Pair p, write_only image2d_t to, sampler_t s) {
    write_imagei(to, (int2)(0), 0);
}
"""
BODY = {
    "source": SOURCE,
    "headers": {"pair.h": "typedef float real; typedef struct { char a; int b; } Pair;"},
    "options": ["-DN=4"],
}


def test_every_kernel_is_listed_with_its_parameters(client):
    first, second = client.post(ROUTE, json=BODY).json()["kernels"]
    assert first == {
        "name": "first",
        "file": "source",
        "line": 5,
        "parameters": [],
        "required_local_size": [8, 4, 1],
        "dimensions": 2,
    }
    keys = ("name", "kind", "address_space", "const", "dtype", "lanes", "size", "access")
    assert [tuple(map(parameter.get, keys)) for parameter in second["parameters"]] == [
        ("a", "buffer", "global", True, "float32", 1, 4, None),
        ("b", "buffer", "global", False, "float32", 3, 16, None),
        ("c", "buffer", "constant", True, None, 1, 8, None),
        ("d", "local", "local", False, None, 1, 0, None),
        ("e", "buffer", "global", True, "int32", 1, 16, None),
        ("n", "scalar", "private", True, "uint32", 1, 4, None),
        ("v", "vector", "private", False, "int16", 2, 4, None),
        ("p", "struct", "private", False, None, 1, 8, None),
        ("to", "image", "global", False, "int32", 1, 0, "write_only"),
        ("s", "sampler", "private", False, None, 1, 0, None),
    ]
    assert second["parameters"][0]["type"] == "__global float *"


def test_one_kernel_may_be_named(client):
    assert [each["name"] for each in client.post(ROUTE, json=BODY | {"kernel": "second"}).json()["kernels"]] == [
        "second"
    ]
    assert "'second'" in refusal(client.post(ROUTE, json=BODY | {"kernel": "secnd"}), 422, "invalid_request")["error"]


def test_a_build_error_is_on_the_callers_line(client):
    body = refusal(client.post(ROUTE, json={"source": "\nkernel void k(real a) {}"}), 422, "build_failed")
    assert body["errors"][0]["line"] == 2


def test_the_source_is_limited(deviceless):
    refusal(deviceless.post(ROUTE, json=BODY), 413, "limit_exceeded")


def test_it_takes_a_key_that_may_send_kernels():
    with serving("--device", "none", FENCEPOST_API_KEYS="user", FENCEPOST_ADMIN_KEYS="admin") as server:
        replies = [
            server.client.post(ROUTE, json=BODY, headers={"authorization": f"Bearer {key}"})
            for key in ("nobody", "user", "admin")
        ]
    assert [reply.json()["code"] for reply in replies] == ["unauthorized", "forbidden", "no_device"]


@pytest.mark.parametrize("route", [ROUTE, "/v1/kernels/run"])
@pytest.mark.parametrize("key", ["source_file", "include_dirs", "cases"])
def test_a_request_files_keys_are_said_to_belong_to_the_command(deviceless, route, key):
    body = refusal(deviceless.post(route, json={key: "k.cl"}), 422, "invalid_request")
    assert f"only `fencepost check` reads {key}" in body["error"]
