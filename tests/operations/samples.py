"""Requests whose kernels other tests build too."""

OP = "/v1/ops/gather", {"x": {"data": [5, 6]}, "indices": {"data": [1]}}
_Y = {"name": "y", "role": "output", "dtype": "int32", "shape": [1]}


def _kernel(source, **rest):
    return "/v1/kernels/run", {"source": source, "global_size": [1], "args": [_Y], "checks": "bounds", **rest}


KERNEL = _kernel("kernel void k(global int *y) { y[0] = 42; }")
ENDLESS = _kernel("kernel void k(volatile global int *y) { while (!y[0]) {} }", timeout_s=600)


def post(server, request, **changes):
    path, body = request
    return server.client.post(path, json=body | changes)


def values(response):
    assert response.status_code == 200, response.text
    (output,) = response.json()["outputs"].values()
    return output["data"]
