"""Everything that can be said of a request without a device."""

from collections.abc import Mapping

from app.settings import Limits
from schemas.errors import Loc, Problem, Refusal, spell_loc
from schemas.op import OpRequest
from schemas.options import RunOptions
from schemas.reply import Validation
from schemas.tensor import TensorSpec, spell_shape
from schemas.values import addressable


def enforce_limits(limits: Limits, options: RunOptions, tensors: Mapping[Loc, TensorSpec]) -> None:
    limits.enforce("max_repeat", options.repeat, "repeat", ("repeat",))
    limits.enforce("max_timeout_s", options.timeout_s or 0, "timeout_s", ("timeout_s",))
    for loc, spec in tensors.items():
        if not addressable(list(spec.shape)):
            message = f"the product of {spell_loc(loc)}'s shape {spell_shape(spec.shape)} overflows a 64-bit size"
            raise Refusal.of("limit_exceeded", message, loc)
    if tensors:
        loc, largest = max(tensors.items(), key=lambda item: item[1].nbytes)
        advice = f"; the largest is {spell_loc(loc)}, {largest.dtype} {spell_shape(largest.shape)}"
        total = sum(spec.nbytes for spec in tensors.values())
        limits.enforce("max_tensor_bytes", total, "the tensors' size in bytes", loc, advice)


def validate_op(request: OpRequest, limits: Limits, for_run: bool = False) -> Validation:
    """A run needs values. They are judged here only if that can refuse it; the device judges the rest."""
    outputs, errors = request.infer()
    inputs = request.tensors()
    specs: dict[Loc, TensorSpec] = {loc: tensor.spec for loc, tensor in inputs.items()}
    try:
        enforce_limits(limits, request, specs | {(name,): spec for name, spec in outputs.items()})
    except Refusal as refusal:
        errors += refusal.problems
    verdict = Validation(valid=False, errors=errors)
    if not errors:
        verdict = request.inspect_values() if request.judges_values_first() or not for_run else Validation(valid=True)
    for loc, tensor in inputs.items() if for_run and verdict.valid else ():
        if not tensor.has_values:
            message = f"{spell_loc(loc)} has no values; give data, base64, fill or file"
            verdict.errors.append(Problem(code="invalid_request", loc=loc, message=message))
    verdict.valid, verdict.outputs = not verdict.errors, outputs
    return verdict
