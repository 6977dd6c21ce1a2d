"""Small ONNX models, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper


def node(op, inputs, outputs, name=None, **attributes):
    """Names are separated by spaces, and `-` leaves one out."""
    inputs, outputs = (["" if each == "-" else each for each in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, name=name or outputs[0], **attributes)


def port(name, described):
    """From an array, or a dtype and a shape."""
    dtype, shape = (described.dtype, described.shape) if isinstance(described, np.ndarray) else described
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model(nodes, inputs, outputs="y", constants=None, opset=17):
    """`outputs` is names of float32 tensors, or a dtype for each name."""
    outputs = dict.fromkeys(outputs.split(), "float32") if isinstance(outputs, str) else outputs
    graph = helper.make_graph(
        nodes,
        "test",
        [port(name, each) for name, each in inputs.items()],
        [port(name, (dtype, None)) for name, dtype in outputs.items()],
        [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    opsets = {"": opset} | {each.domain: 1 for each in nodes if each.domain == "com.microsoft"}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()], ir_version=10
    )


def in_runtime(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        1,
    )
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
