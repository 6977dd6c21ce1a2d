"""Quantised models for the tests, with seeded weights."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnxruntime import quantization

from tests.models.building import model, node

NARROW = {"int4": (TensorProto.INT4, -8, 7), "uint4": (TensorProto.UINT4, 0, 15), "int2": (TensorProto.INT2, -2, 1)}


def codes(rng, dtype, *shape):
    """Over the dtype's whole range."""
    if dtype in NARROW:
        kind, low, high = NARROW[dtype]
        return np.asarray(rng.integers(low, high + 1, shape)).astype(helper.tensor_dtype_to_np_dtype(kind))
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def scales(rng, *shape, dtype="float32", about=0.02):
    return np.asarray(rng.uniform(about / 2, about * 2, shape), dtype)


def contrib(op, inputs, outputs="y", **attributes):
    return node(op, inputs, outputs, domain="com.microsoft", **attributes)


def with_contrib(nodes, inputs, outputs="y", constants=None, opset=21):
    proto = model(nodes, inputs, outputs, constants, opset)
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


def in_bytes(values, bits):
    """Packs the last axis, with the first value lowest."""
    each = 8 // bits
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % each)])
    return (padded.reshape(*values.shape[:-1], -1, each) << bits * np.arange(each)).sum(-1).astype(np.uint8)


def n_bits(rng, m, n, k, dtype="float32", bits=4, block=32, zeros=None):
    """A MatMulNBits with a bias, its inputs, and its result in float64. `zeros` is None, "packed" or "float"."""
    blocks = -(-k // block)
    values, scale = rng.integers(2**bits, size=(n, blocks, block)), scales(rng, n, blocks, dtype=dtype)
    constants = {"b": in_bytes(values, bits), "scales": scale, "bias": rng.normal(size=n).astype(dtype)}
    zero = np.full((n, blocks), 2 ** (bits - 1))
    if zeros == "packed":
        zero = rng.integers(2**bits, size=(n, blocks))
        constants["zeros"] = in_bytes(zero, bits)
    elif zeros == "float":
        zero = constants["zeros"] = rng.uniform(0, 2**bits, (n, blocks)).astype(dtype)
    a = rng.normal(size=(1, m, k)).astype(dtype)
    weights = ((values - zero[..., None].astype(float)) * scale[..., None]).reshape(n, -1)[:, :k]
    inputs = f"a b scales {'zeros' if zeros else '-'} - bias"
    nodes = [contrib("MatMulNBits", inputs, K=k, N=n, bits=bits, block_size=block)]
    return with_contrib(nodes, {"a": a}, {"y": dtype}, constants), {"a": a}, a @ weights.T + constants["bias"]


def residual_network(rng, side=8, width=8):
    """Convolutions, one of them depthwise, a residual sum, pools and a classifier."""

    def normal(*shape):
        return (rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    constants = {"w1": normal(width, 3, 3, 3), "w2": normal(width, 1, 3, 3), "w3": normal(width, width, 3, 3)}
    constants |= {"w4": normal(12, width), **{f"b{at}": normal(width) / 4 for at in "123"}, "b4": normal(12) / 4}
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p1 w2 b2", "c2", pads=[1] * 4, group=width),
        node("Conv", "c2 w3 b3", "c3", pads=[1] * 4),
        node("Add", "c3 p1", "sum"),
        node("Relu", "sum", "r2"),
        node("GlobalAveragePool", "r2", "p2"),
        node("Flatten", "p2", "flat"),
        node("Gemm", "flat w4 b4", "y", transB=1),
    ]
    return model(nodes, {"x": ("float32", ["batch", 3, side, side])}, constants=constants)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def statically(proto, samples, form, folder):
    """By ONNX Runtime's quantiser, in the form "QDQ" or "QOperator", with a scale for each filter."""
    onnx.save(proto, source := folder / "float.onnx")
    quantization.quantize_static(
        source,
        made := folder / "quantised.onnx",
        _Samples(samples),
        quant_format=quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        # Without it, ONNX Runtime's own sums saturate on some processors.
        reduce_range=True,
    )
    return onnx.load(made)


def optimised(proto, inputs):
    """ONNX Runtime's first output, with its optimiser on."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)[0]
