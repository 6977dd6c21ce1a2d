"""Fuses a list of post-ops into a kernel, as a generated header and the arguments that go with it.

The header defines three macros:

    POST_OP_PARAMETERS   what to append to a parameter list
    POST_OP_ARGUMENTS    what to append to a call
    APPLY_POST_OPS(r)    the statements that take the float4 `r` through every step

The kernel supplies `OPERAND(T, pointer, slot, form)`, which fetches the four lanes that go with `r`.
Only names from the schema's enumerations go into the text; numbers are arguments, so that a new value
needs no new build.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from kernels.plan import Buffer
from schemas.post_ops import Activation, PostOp

HEADER = "post_ops.h"
STORAGE = {"float32": "float", "float16": "half"}


def operand_form(buffer: Buffer) -> str:
    """Whether the operand varies along the result's last axis or is one value for a whole row."""
    return "ALONG_ROW" if buffer.shape and buffer.shape[-1] != 1 else "SAME_IN_ROW"


@dataclass(frozen=True)
class FusedPostOps:
    header: str
    buffers: tuple[Buffer, ...]
    scalars: dict[str, float]


def fuse(post_ops: Sequence[PostOp], first_slot: int) -> FusedPostOps:
    """Operands take the slots from `first_slot` on, in the order of `buffers`."""
    parameters: dict[str, str] = {}
    statements: list[str] = []
    buffers: list[Buffer] = []
    scalars: dict[str, float] = {}
    for i, step in enumerate(post_ops):
        name = f"post_op_{i}"
        if isinstance(step, Activation):
            scalars[f"{name}_a"], scalars[f"{name}_b"] = step.parameters
            parameters |= {f"{name}_a": "const float", f"{name}_b": "const float"}
            statements.append(f"r = activate_{step.function}(r, {name}_a, {name}_b);")
            continue
        buffer = Buffer.holding(name, step.arg, loc=("post_ops", i, "arg"))
        storage = STORAGE[buffer.dtype]
        parameters[name] = f"const global {storage} *restrict"
        operand = f"OPERAND({storage}, {name}, {first_slot + len(buffers)}, {operand_form(buffer)})"
        left, right = (operand, "r") if step.prev_dst_pos else ("r", operand)
        statements.append(f"r = combine_{step.op}({left}, {right});")
        buffers.append(buffer)
    header = (
        f"#define POST_OP_PARAMETERS {''.join(f', {kind} {name}' for name, kind in parameters.items())}\n"
        f"#define POST_OP_ARGUMENTS {''.join(f', {name}' for name in parameters)}\n"
        f"#define APPLY_POST_OPS(r) {' '.join(statements)}\n"
    )
    return FusedPostOps(header, tuple(buffers), scalars)
