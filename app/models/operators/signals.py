"""The short-time Fourier transform."""

from app.models.call import Call
from app.models.operators.elementwise import common_dtype
from app.models.operators.movement import dense
from app.models.operators.operands import first_axis, optional, shaped
from app.models.operators.table import operator
from kernels.fourier import transform
from kernels.movement.strided import Window
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer


def _positive(call: Call, position: int, name: str) -> int:
    values = call.ints(position) or []
    if len(values) != 1 or values[0] < 1:
        raise call.refusal(f"its {name} is {values}, but must be one number above 0", "invalid_request")
    return values[0]


@operator(
    "STFT", attributes={"onesided": (0, 1)}, dtypes=FLOAT_DTYPES, ranks=(2, 3), deciding=(1, 3), row_axis=first_axis
)
def short_time_fourier_transform(call: Call) -> Buffer:
    """torch exports a real signal without its last axis, which ONNX Runtime accepts."""
    common_dtype(call, (0, 2))
    signal = shaped(call, 0, (None, None, 1), (None, None, 2), (None, None))
    batch, samples, parts = (*signal.shape, 1)[:3]
    step, length = _positive(call, 1, "frame_step"), _positive(call, 3, "frame_length") if call.has(3) else None
    window = optional(call, 2, (length,))
    length = window.size if window else length or samples
    if not 0 < length <= samples:
        raise call.refusal(f"a signal of {samples} samples has no frame of {length}")
    if (onesided := call.attribute("onesided")) and parts == 2:
        raise call.refusal("a complex signal has no onesided transform", "invalid_request")
    count, bins = (samples - length) // step + 1, length // 2 + 1 if onesided else length
    call.fitting((length, parts, bins, 2))
    frames = dense(call, Window(signal, (batch, count, length, parts), (samples * parts, step * parts, parts, 1)))
    return transform(call.layer, call.result((batch, count, bins, 2)), frames, window)
