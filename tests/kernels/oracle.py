"""What the ops should give, written apart from the references that `verify` uses."""

import base64
import itertools
import math
from fractions import Fraction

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


def gemm(a, b, c=None, alpha=1, beta=1, transpose_a=False, transpose_b=False, post_ops=(), depth_output_gemm3d=0):
    left, right = "km" if transpose_a else "mk", "nk" if transpose_b else "kn"
    result = alpha * np.einsum(f"...{left},...{right}->...mn", a.astype(float), b.astype(float))
    if depth_output_gemm3d:
        *batch, m, n = result.shape
        result = result.reshape(*batch, depth_output_gemm3d, m // depth_output_gemm3d, n)
    if c is not None:
        result = (result + beta * c.astype(float)).reshape(result.shape)
    return _post_ops(result, post_ops)


def _post_ops(result, steps):
    shape = result.shape
    with np.errstate(all="ignore"):
        for step in steps:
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


def weight_swizzle(weights, factor):
    dst = np.zeros((-(-len(weights) // factor), *weights.shape[1:], factor), weights.dtype)
    for o, one in enumerate(weights):
        dst[o // factor, ..., o % factor] = one
    return dst


def gemm_reshape(x, lhs_info=None, rhs_info=None):
    info = lhs_info or rhs_info
    tile = (info["m0"], info["k0"]) if lhs_info else (info["k0"], info["n0"])
    stacked, area = info["v0" if lhs_info else "h0"], math.prod(tile)
    down, across = (-(-extent // each) for extent, each in zip(x.shape[-2:], tile, strict=True))
    lines, steps = (down, across) if lhs_info else (across, down)
    dst = np.zeros((*x.shape[:-2], -(-lines // stacked), steps * area * stacked), x.dtype)
    for i, j in np.ndindex(x.shape[-2:]):
        (y, r), (z, c), (height, width) = divmod(i, tile[0]), divmod(j, tile[1]), tile
        if info["transpose"]:
            r, c, height, width = c, r, width, height
        line, step = (y, z) if lhs_info else (z, y)
        row, s = divmod(line, stacked)
        within = (r * stacked + s if info["interleave"] else s * height + r) * width + c
        dst[..., row, step * area * stacked + within] = x[..., i, j]
    return dst


def _slide(x, weights, groups, stride=1, dilation=1, padding=0):
    """The sums as [N, O, H, W], of x as [N, C, H, W]. A tap in the padding adds nothing."""
    stride, dilation, padding = (np.resize(each, 4).tolist() for each in (stride, dilation, padding))
    outputs, meetings = [], []
    for i in (0, 1):
        extent, taps = x.shape[2 + i], weights.shape[2 + i]
        starts = range(-padding[i], extent + padding[2 + i] - (taps - 1) * dilation[i], stride[i])
        outputs.append(len(starts))
        met = (np.array(starts) + tap * dilation[i] for tap in range(taps))
        meetings.append([(np.flatnonzero(inside := (at >= 0) & (at < extent)), at[inside]) for at in met])
    images, (filters, channels) = len(x), weights.shape[:2]
    x = x.reshape(images, groups, channels, *x.shape[2:])
    weights = weights.reshape(groups, filters // groups, *weights.shape[1:])
    sums = np.zeros((images, groups, filters // groups, *outputs), x.dtype)
    for (ky, (oy, rows)), (kx, (ox, columns)) in itertools.product(*map(enumerate, meetings)):
        patch = x[..., rows[:, None], columns]
        sums[..., oy[:, None], ox] += np.einsum("ngchw,goc->ngohw", patch, weights[..., ky, kx])
    return sums.reshape(images, filters, *outputs)


def _moved(array, source, target):
    return array.transpose([source.index(name) for name in target])


def conv2d(x, weights, bias=None, groups=1, layout="nchw", post_ops=(), **window):
    with np.errstate(all="ignore"):
        sums = _slide(_moved(x, layout, "nchw").astype(float), weights.astype(float), groups, **window)
    if bias is not None:
        sums += bias[:, None, None]
    return _post_ops(_moved(sums, "nchw", layout), post_ops)


def depthwise_conv2d(x, weights, depth_multiplier=1, quantization=None, **rest):
    groups = max(len(weights) // depth_multiplier, 1)
    weights = weights[:, None] if len(weights) else weights.reshape(0, 0, *weights.shape[1:])
    if quantization is None:
        return conv2d(x, weights, groups=groups, **rest)
    return _qasymm8(x, weights, groups, quantization, **rest)


def _qasymm8(x, weights, groups, scales, bias=None, layout="nchw", post_ops=(), **window):
    x, weights = x.astype(int) - scales["x"]["zero_point"], weights.astype(int) - scales["weights"]["zero_point"]
    sums = _slide(_moved(x, layout, "nchw"), weights, groups, **window)
    if bias is not None:
        sums += bias[:, None, None]
    sums = _moved(sums, "nchw", layout)
    sx, sw, sy = (np.float32(scales[name]["scale"]) for name in ("x", "weights", "dst"))
    multiplier, n = _fixed_point(Fraction(float(sx * sw / sy)))
    stored = [_requantise(acc, multiplier, n, scales["dst"]["zero_point"]) for acc in sums.ravel().tolist()]
    result = np.array(stored, int).reshape(sums.shape)
    for step in post_ops:
        result = _stored_post_op(result, scales["dst"], **step)
    return result.astype(np.uint8)


def _fixed_point(q):
    n = 0
    while q < Fraction(1, 2):
        q, n = q * 2, n + 1
    while q >= 1:
        q, n = q / 2, n - 1
    multiplier = _nearest(q * 2**31)
    return (2**30, n - 1) if multiplier == 2**31 else (multiplier, n)


def _nearest(number):
    """A tie goes away from zero."""
    return math.floor(abs(number) + Fraction(1, 2)) * (-1 if number < 0 else 1)


def _requantise(acc, multiplier, n, zero_point):
    if n < 0:
        acc, n = acc * 2**-n, 0
    h = (acc * multiplier + 2**30) // 2**31
    return min(max(_nearest(Fraction(h, 2**n)) + zero_point, 0), 255)


def _stored_post_op(r, dst, op, function=None, a=6, b=0, arg=None, policy="saturate", prev_dst_pos=0):
    if op == "add":
        return (r + arg) % 256 if policy == "wrap" else np.minimum(r + arg, 255)

    def quantised(bound):
        return min(max(_nearest(Fraction(bound) / Fraction(dst["scale"])) + dst["zero_point"], 0), 255)

    r = np.maximum(r, quantised(b if function == "lu_bounded_relu" else 0))
    return r if function == "relu" else np.minimum(r, quantised(a))


def total(x, axes=None, keepdims=False):
    summed = range(x.ndim) if axes is None else [axis % x.ndim for axis in np.ravel(axes).astype(int)]
    result = x.astype(float)
    with np.errstate(all="ignore"):
        for axis in sorted(summed, reverse=True):
            result = np.add.reduce(result, axis, keepdims=keepdims)
    return np.asarray(result)


def batch_norm(x, gamma, beta, mean, var, axis=1, epsilon=1e-5, training=False, momentum=0.99):
    dst, running_mean, running_var = np.zeros(x.shape), mean.astype(float), var.astype(float)
    for c in range(x.shape[axis]):
        values, centre, spread = np.take(x, c, axis).astype(float), running_mean[c], running_var[c]
        with np.errstate(all="ignore"):
            if training:
                centre = values.sum() / values.size
                spread = ((values - centre) ** 2).sum() / values.size
                running_mean[c] = momentum * running_mean[c] + (1 - momentum) * centre
                running_var[c] = momentum * running_var[c] + (1 - momentum) * spread
            np.moveaxis(dst, axis, 0)[c] = (values - centre) / np.sqrt(spread + epsilon) * gamma[c] + beta[c]
    return {"dst": dst} | ({"running_mean": running_mean, "running_var": running_var} if training else {})
