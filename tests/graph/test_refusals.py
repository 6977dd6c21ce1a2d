"""What `validate` calls invalid, a run refuses with the same problems."""

import pytest

from schemas.errors import Refusal
from tests.graph.nodes import arg, kernel, node


def ones(*shape, dtype="float32"):
    return {"dtype": dtype, "shape": list(shape), "fill": {"kind": "constant", "value": 1}}


def square(dst, x, name=None, **fields):
    return node("pow", dst, name, x=x, exponent=2, **fields)


def backward(*wrt, **output_grads):
    return {"backward": {"output_grads": output_grads or {"y": ones(2, 3)}, "wrt": list(wrt)}}


def copy(name, *args, **fields):
    return kernel(name, "kernel void k(global float *x, global float *y) { y[0] = x[0]; }", 1, *args, **fields)


TENSORS = {"x": ones(2, 3), "image": ones(1, 4, 3, 3), "w": ones(6, 2, 5, 5), "i": ones(2, dtype="int32")}
NEW_Y = arg("y", "y", "output", shape=[2, 3])
BLOCKS = {"lhs_info": {"m0": 9, "k0": 4}, "rhs_info": {"n0": 4, "k0": 4, "transpose": True}}
NORM = node("batch_norm", "h", "n", x="x", training=True, **dict.fromkeys(["gamma", "beta", "mean", "var"], ones(3)))
# The nodes, the rest of the body, and the first problem's code, node, path and some of its words.
CASES = {
    "a kernel larger than its input": (
        [node("conv2d", "y", "c", x="image", weights="w", groups=2)], {},
        ("shape_mismatch", "c", ("nodes", 0, "weights"), "is 5 high, but x is only 3 high"),
    ),
    "groups that do not divide": (
        [node("conv2d", "y", "c", x="image", weights="w", groups=3, padding=1)], {},
        ("shape_mismatch", "c", ("nodes", 0, "groups"), "does not divide the 4 channels"),
    ),
    "an illegal block": (
        [node("gemm", "y", "g", a="x", b="x", transpose_b=True, **BLOCKS)], {},
        ("invalid_request", "g", ("nodes", 0, "lhs_info", "m0"), "m0 is 9"),
    ),
    "a post-op that widens an inferred tensor": (
        [
            node("sum", "h", x="x", axes=0, keepdims=True),
            node("gemm", "y", "g", a="h", b="h", transpose_b=True, post_ops=[{"op": "add", "arg": "h"}]),
        ], {},
        ("post_op_widens_dst", "g", ("nodes", 1, "post_ops", 0, "arg"), "would widen"),
    ),
    "a cycle": (
        [square("y", "x"), square("p", "q"), square("q", "p")], {},
        ("invalid_request", "q", ("nodes", 2, "x"), "cycle of nodes: 'q' -> 'p' -> 'q'"),
    ),
    "a node that feeds itself": (
        [square("y", "y")], {}, ("invalid_request", "y", ("nodes", 0, "x"), "cycle of nodes: 'y' -> 'y'"),
    ),
    "an unknown input": (
        [square("y", "imagee")], {}, ("invalid_request", "y", ("nodes", 0, "x"), "did you mean 'image'?"),
    ),
    "an unknown output": ([square("z", "x")], {}, ("invalid_request", None, ("outputs", 0), "names 'y'")),
    "an unknown port": (
        [square("y", "x", outputs={"dest": "y"})], {},
        ("invalid_request", "y", ("nodes", 0, "outputs", "dest"), "did you mean 'dst'?"),
    ),
    "two nodes of one name": (
        [square("h", "x", "n"), square("y", "h", "n")], {},
        ("invalid_request", "n", ("nodes", 1, "name"), "nodes[0] and nodes[1]"),
    ),
    "an output that is an input of the graph": (
        [square("x", "x", "n"), square("y", "x")], {},
        ("tensor_rebound", "n", ("nodes", 0, "outputs", "dst"), "in_place"),
    ),
    "an output that another node makes": (
        [square("y", "x", "one"), square("y", "x", "two")], {},
        ("tensor_rebound", "two", ("nodes", 1, "outputs", "dst"), "the output of node 'one'"),
    ),
    "one name for two outputs": (
        [NORM | {"outputs": {"running_mean": "y", "running_var": "y"}, "in_place": True}], {},
        ("tensor_rebound", "n", ("nodes", 0, "outputs", "running_var"), "must differ"),
    ),
    "in place with another shape": (
        [node("sum", "x", "n", x="x", axes=0, in_place=True), square("y", "x")], {},
        ("tensor_rebound", "n", ("nodes", 0, "outputs", "dst"), "cannot overwrite x, which is float32 [2,3]"),
    ),
    "in place over what its own derivative needs": (
        [square("y", "x"), square("y", "y", "n", in_place=True)], backward("x"),
        ("tensor_overwritten", "n", ("nodes", 1, "outputs", "dst"), "derivative of node 'n' still needs"),
    ),
    "in place over what another's gradient needs": (
        [node("gemm", "y", "g", a="x", b="x", transpose_b=True), node("add", "x", "n", a="x", b="x", in_place=True)],
        backward("x", y=ones(2, 2)),
        ("tensor_overwritten", "n", ("nodes", 1, "outputs", "dst"), "of node 'g' still needs"),
    ),
    "a gradient of the wrong shape": (
        [square("y", "x", "n")], backward("x", y=ones(3, 2)),
        ("shape_mismatch", "n", ("backward", "output_grads", "y"), "has shape [3,2], but y has [2,3]"),
    ),
    "a gradient of the wrong dtype": (
        [square("y", "x", "n")], backward("x", y=ones(2, 3, dtype="float16")),
        ("invalid_request", "n", ("backward", "output_grads", "y", "dtype"), "is float16"),
    ),
    "a gradient for an unknown name": (
        [square("y", "x")], backward("x", "v"), ("invalid_request", None, ("backward", "wrt", 1), "names 'v'"),
    ),
    "a gradient for indices": (
        [node("gather", "y", x="x", indices="i")], backward("i"),
        ("invalid_request", None, ("backward", "wrt", 0), "i is int32"),
    ),
    "backward through a kernel": (
        [copy("k", arg("x", "x"), NEW_Y)], backward("x"),
        ("invalid_request", "k", ("nodes", 0, "op"), "a caller's kernel has no derivative"),
    ),
    "backward through a packing": (
        [node("gemm_reshape", "y", "p", x="x", lhs_info={"m0": 2, "k0": 3})], backward("x", y=ones(1, 6)),
        ("invalid_request", "p", ("nodes", 0, "op"), "gemm_reshape has no derivative"),
    ),
    "backward through a running mean": (
        [NORM | {"outputs": {"running_mean": "y"}}], backward("x", y=ones(3)),
        ("invalid_request", "n", ("nodes", 0, "outputs", "running_mean"), "running_mean has no derivative"),
    ),
    "a kernel's new tensor with no shape": (
        [copy("k", arg("x", "x"), arg("y", "y", "output"))], {},
        ("invalid_request", "k", ("nodes", 0, "args", 1, "shape"), "needs a shape"),
    ),
    "a kernel that mistakes its input": (
        [copy("k", arg("x", "x", shape=[6]), NEW_Y)], {},
        ("shape_mismatch", "k", ("nodes", 0, "args", 0, "shape"), "x is float32 [2,3]"),
    ),
    "a view that leaves its tensor": (
        [copy("k", arg("x", "x", view={"offset": 4, "shape": [3]}), NEW_Y)], {},
        ("shape_mismatch", "k", ("nodes", 0, "args", 0), "the buffer has 6"),
    ),
    "a kernel's inout without in_place": (
        [copy("k", arg("x", "x", "inout"), NEW_Y)], {},
        ("tensor_rebound", "k", ("nodes", 0, "args", 0, "tensor"), "in_place"),
    ),
    "a kernel's inout on a new name": (
        [copy("k", arg("x", "x"), arg("y", "y", "inout"))], {},
        ("invalid_request", "k", ("nodes", 0, "args", 1, "tensor"), "neither among tensors nor a node's output"),
    ),
    "indices that are known to be bad": (
        [node("gather", "y", x="x", indices={"data": [2]}, out_of_range="error")], {},
        ("index_out_of_range", "y", ("nodes", 0, "indices"), "outside [0, 2)"),
    ),
    "an intermediate beyond the limits": (
        [node("add", "h", a=ones(2**20, 1), b=ones(2**20)), node("sum", "y", x="h")], {},
        ("limit_exceeded", None, (), "the largest is h"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_a_bad_graph_is_refused_with_its_node_and_field(run_graph, validate_graph, case):
    nodes, rest, (code, name, loc, words) = CASES[case]
    body = {"tensors": TENSORS, "nodes": nodes, "outputs": ["y"], **rest}
    verdict = validate_graph(**body)
    assert not verdict.valid
    problem = verdict.errors[0]
    assert (problem.code, problem.node, problem.loc) == (code, name, loc), problem.message
    assert words in problem.message
    assert name is None or problem.message.startswith(f"node {name!r}: ")
    with pytest.raises(Refusal) as refused:
        run_graph(**body)
    assert refused.value.problems == verdict.errors


@pytest.mark.parametrize(
    ("bad", "loc", "words"),
    [
        (square("y", "x", "n", exponnent=1), ("exponnent",), "did you mean 'exponent'?"),
        (square("y", "x", "n", checks="full"), ("checks",), "unknown key"),
        (square("y", 5, "n"), ("x",), "the name of a tensor"),
        (node("matmul", "y", "n"), ("op",), "expected one of: gemm"),
        (node("conv", "y", "n"), ("op",), "did you mean 'conv2d'?"),
        (node("conv2d", "y", "n", x="x", weights="w", stride=[1, 2, 3]), ("stride",), "[y, x]"),
        (copy("n", {"name": "x", "tensor": "x"}, kernel="k"), ("args", 0), "needs a role"),
        (copy("n", arg("x", "x", data=[1])), ("args", 0), "cannot also have data"),
        (copy("n", arg("x", "x"), {"name": "y", "same_as": "x"}), (), "name that tensor again"),
    ],
)
def test_a_node_that_cannot_be_parsed_is_named(validate_graph, bad, loc, words):
    with pytest.raises(Refusal) as refused:
        validate_graph(tensors=TENSORS, nodes=[square("h", "x"), bad], outputs=["y"])
    problem = refused.value.problems[0]
    assert (problem.node, problem.loc) == ("n", ("nodes", 1, *loc))
    assert words in problem.message


def test_independent_errors_are_all_listed_and_what_follows_from_them_is_not(validate_graph):
    nodes = [node("gemm", "h", a="x", b="x"), square("y", "h"), square("z", "nothing"), square("v", "z")]
    verdict = validate_graph(tensors=TENSORS, nodes=nodes, outputs=["y", "v"])
    assert sorted(problem.node for problem in verdict.errors) == ["h", "z"]


def test_validate_needs_no_values_and_lists_the_launches_of_each_phase(validate_graph, run_graph):
    body = {
        "tensors": {"x": {"shape": [2, 3, 8, 8]}, "w": {"shape": [4, 3, 3, 3]}},
        "nodes": [node("conv2d", "y", "c", x="x", weights="w", bias={"shape": [4]}, stride=2)],
        "outputs": ["y"],
        **backward("x", "w", y={"shape": [2, 4, 3, 3]}),
    }
    verdict = validate_graph(**body)
    assert verdict.valid
    assert (verdict.outputs["y"].shape, verdict.gradients["w"].shape) == ((2, 4, 3, 3), (4, 3, 3, 3))
    products = [(each.node, each.phase, each.buffers["dst"]) for each in verdict.launches if each.kernel == "conv2d"]
    assert products == [("c", "forward", "y"), ("c", "derivative", "grad(x)"), ("c", "gradient", "grad(w)")]
    with pytest.raises(Refusal) as refused:
        run_graph(**body)
    assert [problem.loc[-1] for problem in refused.value.problems] == ["x", "w", "bias", "y"]


def test_in_place_and_kernels_are_allowed_where_the_backward_pass_does_not_need_them(validate_graph):
    nodes = [
        copy("k", arg("x", "x"), arg("y", "h", "output", shape=[2, 3])),
        node("add", "h", "shift", a="h", b="x", in_place=True),
        square("y", "h"),
    ]
    verdict = validate_graph(tensors=TENSORS, nodes=nodes, outputs=["y"], **backward("h"))
    assert verdict.valid, verdict.errors
    assert [each.node for each in verdict.not_checked] == ["k"]
