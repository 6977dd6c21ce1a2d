"""Short ways to spell a graph."""

import numpy as np


def node(op, dst, name=None, **fields):
    return {"name": name or dst, "op": op, "outputs": {"dst": dst}, **fields}


def kernel(name, source, size, *args, **fields):
    return {"name": name, "op": "kernel", "source": source, "global_size": [size], "args": list(args), **fields}


def arg(name, tensor, role="input", **fields):
    return {"name": name, "tensor": tensor, "role": role, **fields}


def act(function, **parameters):
    return {"op": "activation", "function": function, **parameters}


def uniform(seed, low=-1, high=1, dtype="float32", **shapes):
    generator = np.random.default_rng(seed)
    return {name: generator.uniform(low, high, shape).astype(dtype) for name, shape in shapes.items()}
