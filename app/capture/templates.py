"""Launches under `bounds`, which the C library enqueues by itself from templates. `native/launches.c` has the rest."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from cachetools import LRUCache

from app.capture.backend import RemoteBackend, RemoteKernel
from app.capture.collector import Row
from app.capture.devices import Device, Kernel
from app.capture.launch_call import LaunchCall, LaunchFlag
from app.capture.planning import PlannedLaunch
from app.capture.programs import Unchecked
from app.capture.wire import Field, words
from app.checker.abi import records
from app.checker.abi.arguments import Hidden
from app.checker.abi.records import MARK_WORDS, Mark
from app.checker.compile import Variant
from app.checker.launch.check import explain
from app.checker.launch.compiled import BuildPolicy, CompiledLaunch
from app.checker.launch.report import LaunchReport

# These are also in launches.c.
_TABLES, _MARKS, _MOST_VARYING = 64, 16384, 64
_MOST_TEMPLATES = 2048
# An integer that has had more values than this is left out of its kernel's templates, and out of their proofs.
_MOST_VALUES = 8
# A kernel that has had more templates than this gets no more proofs.
_MOST_PROOFS = 64
_HISTORIES_KEPT = 1024


@dataclass(frozen=True)
class Template:
    """A checked kernel and its hidden arguments, for all the launches that are alike."""

    kernel: Kernel
    compiled: CompiledLaunch
    # Holding it keeps the driver's kernel alive.
    built: RemoteKernel
    row: Row

    def explain(self, mark: Mark, table: bytes) -> LaunchReport:
        layout = records.empty_table(self.compiled.prepared.dialect.wide_atomics).dtype
        sites = self.compiled.table
        found = records.read_table(np.frombuffer(table, layout, records.CAPACITY), sites.next_id, sites.paths)
        return explain(self.compiled, mark, found)


@dataclass
class _History:
    """What one kernel's templates have had."""

    values: dict[int, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    templates: int = 0


class _Ring:
    """The buffers in which one device's launches leave their marks and records."""

    def __init__(self, backend: RemoteBackend) -> None:
        table_bytes = records.empty_table(wide_atomics=True).nbytes
        self._backend, self._marks = backend, backend.allocate(_MARKS * MARK_WORDS * 4)
        tables = [backend.allocate(table_bytes) for _ in range(_TABLES)]
        self.packed = words(backend.queue, self._marks.handle, table_bytes, *(each.handle for each in tables))
        for table in tables:
            backend.clear(table, table_bytes)
        self.clear_marks()

    def clear_marks(self) -> None:
        self._backend.clear(self._marks, self._marks.size)
        self._backend.finish()


class Templates:
    """Those that one process's library holds."""

    def __init__(self) -> None:
        self.held: dict[int, Template] = {}
        self._numbers = itertools.count()
        self._histories: LRUCache[Kernel, _History] = LRUCache(_HISTORIES_KEPT)
        # By a launch's number: the build that it was last answered with.
        self._offered: LRUCache[int, RemoteKernel] = LRUCache(_TABLES)
        self._rings: dict[RemoteBackend, _Ring] = {}

    @property
    def is_full(self) -> bool:
        return len(self.held) >= _MOST_TEMPLATES

    def clear(self, closed: list[RemoteBackend]) -> None:
        """After the library has forgotten them. It starts each ring again from its first mark."""
        self.held.clear()
        self._rings = {backend: ring for backend, ring in self._rings.items() if backend not in closed}
        for ring in self._rings.values():
            ring.clear_marks()

    def varying(self, call: LaunchCall, kernel: Kernel) -> set[int]:
        """The positions of the arguments that a template is not to depend on. No proof uses any but an integer."""
        history, found = self._histories.setdefault(kernel, _History()), set()
        given = zip(range(_MOST_VARYING), kernel.unit.kernel.parameters, call.arguments, strict=False)
        for position, parameter, argument in given:
            if parameter.type.has_origin:
                continue
            if parameter.type.holds_integers and len(history.values[position]) <= _MOST_VALUES:
                history.values[position].add(argument.data)
            if not parameter.type.holds_integers or len(history.values[position]) > _MOST_VALUES:
                found.add(position)
        return found

    def compile(self, call: LaunchCall, device: Device, kernel: Kernel, planned: PlannedLaunch) -> CompiledLaunch:
        history = self._histories.setdefault(kernel, _History())
        history.templates += 1
        policy = BuildPolicy.PROVE_LARGE if history.templates <= _MOST_PROOFS else BuildPolicy.PLAIN
        buffers = planned.plan.named
        compiled = CompiledLaunch(device.programs, planned.launch, buffers, "bounds", policy, first=Variant.EXPLAIN)
        is_refused = LaunchFlag.WAS_REFUSED in call.flags
        has_failed = is_refused and self._offered.get(call.number) is compiled.kernel(Variant.EXPLAIN)
        if has_failed and not compiled.limit_registers(Variant.EXPLAIN, compiled.launch.range):
            raise Unchecked("the driver would not launch the checked kernel")
        return compiled

    def offer(self, call: LaunchCall, backend: RemoteBackend, template: Template, varying: set[int]) -> list[Field]:
        """The answer that gives the library a template."""
        if backend not in self._rings:
            self._rings[backend] = _Ring(backend)
        self.held[number := next(self._numbers)] = template
        self._offered[call.number] = template.built
        local_size = (*(template.compiled.launch.local_size or ()), 0, 0, 0)[:3]
        head = words(number, template.built.handle, template.row.index, sum(1 << at for at in varying), *local_size)
        marks, slot, table = Field("m", words(0)), Field("s", bytes(4)), Field("r", words(0))
        _, _, _, *rest = template.compiled.hidden_arguments(Hidden(None, 0))
        constants = [Field("b", each) for each in rest if isinstance(each, bytes)]
        return [Field("b", head), Field("b", self._rings[backend].packed), marks, slot, table, *constants]
