"""What the ops should give, written apart from the references that `verify` uses."""

import base64
import math

import numpy as np

_erf = np.vectorize(math.erf, otypes=[float])

ACTIVATIONS = {
    "relu": lambda x: np.where(x < 0, 0, x),
    "bounded_relu": lambda x, a=6: np.clip(x, 0, a),
    "lu_bounded_relu": lambda x, a=6, b=0: np.clip(x, b, a),
    "leaky_relu": lambda x, a=0.01: np.where(x < 0, a * x, x),
    "soft_relu": lambda x: np.where(x > 40, x, np.log1p(np.exp(x))),
    "elu": lambda x, a=1: np.where(x < 0, a * (np.exp(x) - 1), x),
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: x**0.5,
    "identity": lambda x: x,
    "logistic": lambda x: (1 + np.tanh(x / 2)) / 2,
    "tanh": lambda x, a=1, b=1: a * np.tanh(b * x),
    "linear": lambda x, a=1, b=0: a * x + b,
    "swish": lambda x, a=1: x * (1 + np.tanh(a * x / 2)) / 2,
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x: x / 2 * (1 + _erf(x / 2**0.5)),
}


def as_body(value):
    """The same structure, with each array spelled as a tensor."""
    if isinstance(value, np.ndarray):
        encoded = base64.b64encode(value.tobytes()).decode()
        return {"dtype": value.dtype.name, "shape": list(value.shape), "base64": encoded}
    if isinstance(value, dict):
        return {key: as_body(item) for key, item in value.items()}
    return [as_body(item) for item in value] if isinstance(value, list) else value


def gemm(a, b, c=None, alpha=1, beta=1, transpose_a=False, transpose_b=False, post_ops=()):
    left, right = "km" if transpose_a else "mk", "nk" if transpose_b else "kn"
    result = alpha * np.einsum(f"...{left},...{right}->...mn", a.astype(float), b.astype(float))
    shape = result.shape
    if c is not None:
        result = result + beta * c.astype(float)
    with np.errstate(all="ignore"):
        for step in post_ops:
            result = _post_op(result, **step)
    return result.reshape(shape)


def _post_op(r, op, function=None, arg=None, prev_dst_pos=0, **parameters):
    if op == "activation":
        return ACTIVATIONS[function](r, **parameters)
    t = arg.astype(float)
    if op == "prelu":
        return np.where(t > 0, t, t * r) if prev_dst_pos else np.where(r > 0, r, r * t)
    return r + t if op == "add" else r * t


def gather(x, indices, axis, policy):
    """The result, and the flat positions of the indices that gave zeros."""
    rows, axis = np.moveaxis(x, axis, 0), axis % x.ndim
    taken, bad = np.zeros((indices.size, *rows.shape[1:]), x.dtype), []
    for position, index in enumerate(indices.ravel().tolist()):
        if (-len(rows) if policy == "wrap" else 0) <= index < len(rows):
            taken[position] = rows[index]
        else:
            bad.append(position)
    return np.moveaxis(taken, 0, axis).reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :]), bad
