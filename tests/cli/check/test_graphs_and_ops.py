import io
import json

import numpy as np

from tests.cli.check.samples import SHIFT
from tests.cli.sarif import place, valid_run


def node(name, x, n, **source):
    arguments = [
        {"name": "x", "role": "input", "tensor": x},
        {"name": "y", "role": "output", "tensor": name, "shape": [4]},
        {"name": "n", "value": n},
    ]
    return {"name": name, "op": "kernel", "global_size": [4], "local_size": [4], "args": arguments, **source}


def npy(*values):
    np.save(stream := io.BytesIO(), np.float32(values))
    return stream.getvalue()


def test_each_node_of_a_graph_has_its_own_files(write, command):
    write("one.cl", SHIFT)
    write("two.cl", '#define NAME "two.h"\n#include NAME\n')
    write("inc/two.h", "\n" + SHIFT)
    write("x.npy", npy(1, 2, 3, 4))
    nodes = [
        node("first", "data", 0, source_file="one.cl"),
        node("second", "first", 0, source_file="two.cl", include_dirs=["inc"]),
        node("third", "second", 0, source=SHIFT),
    ]
    shifted = [{"name": each["name"], "args": [{"name": "n", "value": 1}]} for each in nodes]
    cases = [{"name": "in place"}, {"name": "shifted", "nodes": shifted}]
    write("g.json", {"tensors": {"data": {"file": "x.npy"}}, "nodes": nodes, "outputs": ["third"], "cases": cases})
    code, said, _ = command("g.json")
    places = [line.partition(": error")[0] for line in said.splitlines() if ": error" in line]
    assert (code, places) == (1, ["one.cl:4:12", "inc/two.h:5:12", "g.json[third.source]:4:12"])
    assert "= in node second, where x is the tensor first" in said
    entries = json.loads(command("g.json", form="json")[1])
    assert [each["reply"]["outputs"]["third"]["data"] for each in entries] == [[1, 2, 3, 4], [4, 0, 0, 0]]
    assert entries[0]["node_paths"]["second"] == {"source": "two.cl", "two.h": "inc/two.h"}
    results = valid_run(command("g.json", form="sarif")[1])["results"]
    assert [place(each["locations"][0])[0] for each in results] == ["one.cl", "inc/two.h", "g.json"]
    assert command("g.json", baseline="known.json", update=True)[0] == command("g.json", baseline="known.json")[0] == 0


def test_a_nodes_build_error_is_placed_in_its_file(write, command):
    write("k.cl", SHIFT.replace("x[i + n]", "absent"))
    graph = {
        "tensors": {"x": {"data": [1, 2, 3, 4]}},
        "nodes": [node("a", "x", 0, source_file="k.cl")],
        "outputs": ["a"],
    }
    code, said, _ = command(write("g.json", graph))
    assert (code, said.startswith("k.cl:4:12: error: node 'a': ")) == (2, True), said


def test_an_op_is_named_or_told_by_its_keys(write, command):
    write("a.npy", npy(1, 2))
    product = write("a.json", {"op": "mul", "a": {"file": "a.npy"}, "b": {"data": [3, 4]}})
    power = write("b.json", {"x": {"data": [3]}, "exponent": 2})
    code, said, _ = command(product, power, form="json")
    assert (code, [each["reply"]["outputs"]["dst"]["data"] for each in json.loads(said)]) == (0, [[3, 8], [9]])
