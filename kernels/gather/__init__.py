"""`numpy.take`, with a policy for indices outside the axis."""

from kernels.gather.plan import findings, plan
from kernels.gather.reference import reference
from kernels.op import Op
from schemas.gather import GatherRequest

GATHER = Op(
    name="gather",
    request=GatherRequest,
    plan=plan,
    reference=reference,
    findings=findings,
    exact=True,
    example={"x": {"data": [[1, 2], [3, 4], [5, 6]]}, "indices": {"data": [2, 0, 3]}},
)
