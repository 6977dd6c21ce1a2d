"""GridSample and RoiAlign, which sample an image at coordinates that are themselves a tensor."""

from app.models.call import Call
from app.models.network import OnnxNode
from app.models.operators.operands import at_least, below, first_axis, shaped, unsuited
from app.models.operators.table import ANY, FINITE, operator
from kernels.math import REALS
from kernels.sampling import PADDINGS, TAPS, RegionPool, sample_grid
from schemas.plan import Buffer

_MOST_SAMPLES = 1024


def _result(call: Call, shape: tuple[int, ...]) -> Buffer:
    if (dst := call.result(shape)).size and 0 in call.spec(0).shape[2:]:
        raise unsuited(call, 0, "have pixels to sample")
    return dst


def _cubic_at_border(node: OnnxNode) -> str | None:
    is_cubic = node.attributes["mode"].endswith("cubic")
    return "cubic and border" if is_cubic and node.attributes["padding_mode"] == "border" else None


@operator(
    "GridSample",
    attributes={"mode": TAPS, "padding_mode": PADDINGS, "align_corners": (0, 1)},
    dtypes=REALS,
    ranks=(3, 4, 5),
    row_axis=first_axis,
    unlike_reference=_cubic_at_border,
)
def grid_sample(call: Call) -> Buffer:
    x, rank = call[0], len(call.spec(0).shape) - 2
    grid = shaped(call, 1, (x.shape[0], *[None] * rank, rank))
    if grid.dtype not in REALS:
        raise unsuited(call, 1, "be of floats", "invalid_request")
    mode, padding, aligned = map(call.attribute, ("mode", "padding_mode", "align_corners"))
    return sample_grid(call.layer, _result(call, (*x.shape[:2], *grid.shape[1:-1])), x, grid, mode, padding, aligned)


@operator(
    "RoiAlign",
    attributes={
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
        "spatial_scale": FINITE,
        "sampling_ratio": range(_MOST_SAMPLES + 1),
        **dict.fromkeys(("output_height", "output_width"), ANY),
    },
    dtypes=REALS,
    ranks=(4,),
    row_axis=lambda node, position, rank: 0 if position else None,
    unlike_reference=lambda node: "the coordinates of opset 10" if node.version < 16 else None,
)
def roi_align(call: Call) -> Buffer:
    call.require_one_dtype(0, 1)
    x, regions = call[0], shaped(call, 1, (None, 4))
    images = below(call, 2, x.shape[0], "the images of X", regions.shape[:1])
    bins = (at_least(call, f"output_{side}", 1) for side in ("height", "width"))
    shifted, maximum = call.attribute("coordinate_transformation_mode") == "half_pixel", call.attribute("mode") == "max"
    pool = RegionPool(call.attribute("spatial_scale"), call.attribute("sampling_ratio"), shifted, maximum)
    return pool.launch(call.layer, _result(call, (images.size, x.shape[1], *bins)), x, regions, images)
