"""A device in one of the program's contexts, with the kernels that the checker has read for it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from app.capture import linking
from app.capture.backend import RemoteBackend
from app.capture.linking import Source
from app.capture.programs import TranslationUnit, Unchecked
from app.checker.analysis.pointers import PointsTo
from app.checker.ast import Unit
from app.checker.launch.backend import BuildError
from app.checker.launch.compiler import run_into
from app.checker.launch.disk_cache import DiskCache
from app.checker.launch.programs import ProgramCache
from app.checker.options import CheckOptions
from schemas.build_options import STANDARDS, Options
from schemas.diagnostics import NotChecked
from schemas.errors import Refusal
from schemas.plan import NDRange, Program

_KERNELS_KEPT = 1024
_VERSION_KERNEL = "kernel void version(global int *found) { *found = __OPENCL_C_VERSION__; }"
_UNCHECKED = CheckOptions("off", "host")


@dataclass(frozen=True, eq=False)
class Kernel:
    """One of the program's kernels, as the checker reads it."""

    source: Source
    unit: Unit
    # The pointer parameters through which it may write.
    written: frozenset[str]
    # Whether the host could give it pointers other than as arguments: in a struct, or in shared memory.
    shares_pointers: bool


class Device:
    """The checker's state for one device in one context."""

    def __init__(self, backend: RemoteBackend, disk_cache: DiskCache, notes: Sequence[NotChecked]) -> None:
        """`notes` say what no launch on it can be trusted for."""
        self.backend, self.programs, self.notes = backend, ProgramCache(backend, disk_cache), notes
        self._kernels: LRUCache[tuple[Sequence[TranslationUnit], str], Kernel | str] = LRUCache(_KERNELS_KEPT)
        self._standard: str | None = None

    def _default_standard(self) -> str:
        """That of a build which names none. OpenCL says 1.x, but some drivers take their latest."""
        found = np.zeros(1, np.int32)
        with contextlib.suppress(BuildError):
            run_into(self.backend, self.backend.build(_VERSION_KERNEL, "version", []), found, NDRange((1,)))
        standard = f"CL{found[0] // 100}.{found[0] // 10 % 10}"
        return standard if standard in STANDARDS else Options.standard

    def kernel(self, units: tuple[TranslationUnit, ...], name: str) -> Kernel:
        """Raises Unchecked."""
        if (found := self._kernels.get((units, name))) is None:
            try:
                found = self._read(units, name)
            except Unchecked as reason:
                found = str(reason)
            except Refusal as refusal:
                found = f"the checker cannot read its source: {refusal}"
            self._kernels[units, name] = found
        if isinstance(found, str):
            raise Unchecked(found)
        return found

    def give_up(self, units: tuple[TranslationUnit, ...], name: str, reason: str) -> None:
        self._kernels[units, name] = reason

    def _read(self, units: Sequence[TranslationUnit], name: str) -> Kernel:
        def parse(program: Program) -> Unit:
            return self.programs.get(program, name, _UNCHECKED, lambda _: None).prepared.unit

        self._standard = self._standard or self._default_standard()
        source = linking.combine(units, self._standard, self.programs.compiler.dialect, parse)
        if (unit := parse(source.program)).obstacle:
            raise Unchecked(f"the checker cannot follow {unit.obstacle}")
        nodes, pointers = [node for function in unit.reached for node in function.body.walk()], PointsTo(unit)
        for variable in (node.variable for node in nodes if node.variable and node.variable.type.space == "global"):
            raise Unchecked(f"it uses the program-scope variable {variable.name}, which a checked copy would not share")
        written = {each for node in nodes for each in pointers.written(node)}
        parameters = unit.kernel.parameters
        in_memory = any(
            node.type.holds_pointer and node.type.space in ("global", "generic", "constant") for node in nodes
        )
        in_structs = any(each.type.form == "record" and each.type.holds_pointer for each in parameters)
        return Kernel(
            source, unit, frozenset(each.name for each in parameters if each in written), in_memory or in_structs
        )
