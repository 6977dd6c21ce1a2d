"""The plan of a caller's own kernel: one launch."""

from typing import Any

from schemas import plan
from schemas.kernel import Argument, KernelLaunch, KernelSource


def _scale(guard: str) -> dict[str, Any]:
    return {
        "source": "kernel void scale(global const float *x, global float *y, int n) {\n"
        f"    int i = get_global_id(0);\n    if ({guard})\n        y[i] = 2 * x[i];\n}}\n",
        "global_size": [8],
        "args": [
            {"name": "x", "role": "input", "data": [1, 2, 3, 4, 5]},
            {"name": "y", "role": "output", "shape": [5]},
            {"name": "n", "value": 5},
        ],
    }


EXAMPLES = {"one past the end": _scale("i <= n"), "fixed": _scale("i < n")}


def _argument(argument: Argument) -> plan.Argument:
    if argument.role is not None:
        buffer, image = argument.same_as or argument.name, argument.image if argument.is_over_buffer else None
        return plan.BufferArgument(
            buffer=buffer, role=argument.role, view=argument.view, image=image, sub_buffer=argument.sub_buffer
        )
    if argument.null:
        return plan.NullArgument()
    if argument.sampler is not None:
        return plan.SamplerArgument(sampler=argument.sampler)
    if argument.local_bytes is not None:
        return plan.LocalArgument(nbytes=argument.local_bytes)
    if argument.base64 is not None:
        return plan.StructArgument(base64=argument.base64)
    dtype = argument.dtype if "dtype" in argument.model_fields_set else None
    return plan.ScalarArgument(value=argument.value, dtype=dtype)


def program_of(request: KernelSource) -> plan.Program:
    return plan.Program(source=request.source, headers=tuple(request.headers.items()), options=tuple(request.options))


def plan_kernel(request: KernelLaunch) -> plan.Plan:
    launch = plan.Launch(
        program=program_of(request),
        kernel=request.kernel,
        global_size=tuple(request.global_size),
        local_size=tuple(request.local_size) if request.local_size else None,
        global_offset=tuple(request.global_offset) if request.global_offset else None,
        sub_group_size=request.sub_group_size,
        arguments={argument.name: _argument(argument) for argument in request.args},
    )
    written = {each.buffer for each in launch.written.values()}
    buffers = tuple(
        plan.Buffer.holding(
            argument.name,
            argument,
            "inout" if argument.role == "input" and argument.name in written else argument.role,
            ("args", position),
        ).but(image=argument.image, unwritten=tuple(map(tuple, argument.unwritten or ())))
        for position, argument in enumerate(request.args)
        if argument.role is not None and argument.same_as is None
    )
    return plan.Plan(buffers=buffers, launches=(launch,))


def returned_buffers(planned: plan.Plan) -> dict[str, plan.Buffer]:
    """The returned buffers, by the name of each argument that may write to one."""
    return {name: planned.named[argument.buffer] for name, argument in planned.launches[0].written.items()}
