"""What the `validate` routes share. A bad request always raises a Refusal, which `reporting` turns into a reply."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from app.workers.messages import Prove, Proved
from schemas.errors import Loc, Problem, Refusal, spell_loc
from schemas.op import OpBody
from schemas.plan import DeviceTraits, Plan
from schemas.reply import PlannedLaunch, Validation
from schemas.tensor import Tensor

Prover = Callable[[Prove], Proved]
# These say nothing about the request.
_SERVER_FAULTS = ("overloaded", "not_ready", "no_device", "internal_error")


@dataclass(frozen=True)
class Target:
    """The device that a plan is made for."""

    name: str
    traits: DeviceTraits


# For a server with no device. Its memory is no limit.
TYPICAL_GPU = Target(
    "a typical GPU",
    DeviceTraits(
        type="gpu",
        compute_units=64,
        max_work_group_size=256,
        max_work_item_sizes=(256, 256, 64),
        local_memory_bytes=2**15,
        global_memory_bytes=2**63,
        max_buffer_bytes=2**63,
        max_constant_bytes=2**16,
        address_bits=64,
        non_uniform_groups=True,
    ),
)
# A caller's kernel is not planned, so it may ask for as much as a large GPU has.
_ROOM = {"max_work_group_size": 1024, "max_work_item_sizes": (1024, 1024, 1024), "local_memory_bytes": 2**16}
ROOMY_GPU = Target(TYPICAL_GPU.name, TYPICAL_GPU.traits.model_copy(update=_ROOM))


@contextlib.contextmanager
def gathering(problems: list[Problem]) -> Iterator[None]:
    """Ends by raising one Refusal for `problems`, to which the block may add, and for any that the block raises."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code in _SERVER_FAULTS:
            raise
        problems = [*problems, *refusal.problems]
    if problems:
        raise Refusal(problems)


@contextlib.contextmanager
def reporting() -> Iterator[Validation]:
    """Gives the block a reply to fill in, and makes a Refusal of the request that reply's `errors`."""
    validation = Validation(valid=True)
    try:
        yield validation
    except Refusal as refusal:
        if refusal.code in _SERVER_FAULTS:
            raise
        validation.valid, validation.errors = False, refusal.problems


def inspect_values(body: OpBody, for_run: bool) -> Validation:
    """Checks an op's input values on the host. A run skips this unless it could refuse; the device finds the rest."""
    return body.inspect_values() if body.judges_values_first() or not for_run else Validation(valid=True)


def require_values(tensors: Mapping[Loc, Tensor]) -> None:
    message = "{} has no values; give data, base64, fill or file"
    if empty := [loc for loc, tensor in tensors.items() if not tensor.has_values]:
        raise Refusal(
            [Problem(code="invalid_request", loc=loc, message=message.format(spell_loc(loc))) for loc in empty]
        )


def add_proofs(validation: Validation, proved: Proved) -> None:
    validation.sites, validation.verdicts = proved.sites, proved.verdicts
    validation.not_checked += proved.not_checked


def add_launches(validation: Validation, plan: Plan, target: Target) -> None:
    validation.planned_for, validation.device_bytes = target.name, plan.device_bytes
    validation.launches = [
        PlannedLaunch(
            node=stage and stage.node,
            phase=stage and stage.phase,
            kernel=launch.kernel,
            global_size=launch.global_size,
            local_size=launch.local_size,
            buffers={name: argument.buffer for name, argument in launch.buffers.items()},
        )
        for launch, stage in plan.staged()
    ]
