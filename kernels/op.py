"""What an op's folder hands to the registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kernels.plan import DeviceTraits, Plan
from schemas.diagnostics import Finding
from schemas.op import OpRequest
from schemas.values import Array

Request = TypeVar("Request", bound=OpRequest)


@dataclass(frozen=True)
class Op(Generic[Request]):
    name: str
    request: type[Request]
    plan: Callable[[Request, DeviceTraits], Plan]
    reference: Callable[[Request], dict[str, Array]]
    example: dict[str, Any]
    # Whether results must equal the reference, as a copy's do, and not merely come close.
    exact: bool = False
    # Findings that the op's own kernels report, from the plan's buffers after the run.
    findings: Callable[[Request, Mapping[str, Array]], list[Finding]] = lambda request, buffers: []
