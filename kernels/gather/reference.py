"""The NumPy reference of `gather`."""

import numpy as np

from schemas.gather import GatherRequest
from schemas.values import Array


def reference(request: GatherRequest) -> dict[str, Array]:
    spec = request.infer()[0]["dst"]
    if not spec.size:  # Its other axes may be far too long to pad or to walk.
        return {"dst": np.empty(spec.shape, spec.dtype)}
    indices = request.indices.array().astype(np.int64)
    inside = (indices >= request.lowest_index) & (indices < request.extent)
    # One slice of zeros is appended to the axis, for the indices outside it to take.
    padding = [(0, axis == request.position) for axis in range(len(request.x.dims))]
    padded = np.pad(request.x.array(), np.array(padding, int))
    chosen = np.where(inside, indices % max(request.extent, 1), request.extent)
    return {"dst": np.asarray(np.take(padded, chosen, request.axis))}
