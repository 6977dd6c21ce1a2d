"""The value pass: runs launches again, to learn where the values of their uninitialised reads go. See `labels.cl`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from app.checker.abi import labels
from app.checker.abi.labels import LABEL_BITS, LABEL_BYTES, Sink, SinkKind
from app.checker.abi.shadow import ShadowLayout, ShadowPlan
from app.checker.instrument.labels.code import LabelCode
from app.checker.launch.backend import Handle
from app.checker.launch.run import Run
from app.checker.quirks import THREAD_STACK_BYTES
from app.checker.report.values import Outcomes, Read
from schemas.values import Array

_LOCAL_LABELS_BYTES = 2**28
# A GPU sets private memory aside for as many work-items as it can hold.
_ITEMS_PER_UNIT = 2048


@dataclass(frozen=True)
class _Followed:
    """A launch that has to run with labels."""

    reads: list[Read]
    sinks: list[Sink]
    table: Array
    on_device: Handle
    nbytes: int


class ValuePass:
    """Follows uninitialised reads to their sinks, `LABEL_BITS` of each launch in one run."""

    def __init__(
        self,
        run: Run,
        plan: ShadowPlan,
        layouts: Sequence[ShadowLayout],
        rerun: Callable[[Mapping[int, Handle]], bool],
    ) -> None:
        """`rerun` runs every launch with a fresh shadow. Those that it is given a table for run with labels.

        It says whether every group had a slot of its own.
        """
        self._run, self._plan, self._layouts, self._rerun = run, plan, layouts, rerun

    def follow(self, reads: Sequence[Sequence[Read]]) -> list[Outcomes]:
        """Takes each launch's reads. One that could not be followed has no outcome."""
        outcomes: list[Outcomes] = [{} for _ in reads]
        followed = {}
        for position, own in enumerate(reads):
            if own and (launch := self._prepare(position, own, outcomes[position])):
                followed[position] = launch
        for first in range(0, max((len(each.reads) for each in followed.values()), default=0), LABEL_BITS):
            shares = {at: each.reads[first : first + LABEL_BITS] for at, each in followed.items() if each.reads[first:]}
            for position, share in shares.items():
                self._write_table(position, followed[position], share)
            if not self._rerun({position: followed[position].on_device for position in shares}):
                continue
            for position, share in shares.items():
                outcomes[position].update(self._read_table(followed[position], share))
        return outcomes

    def _prepare(self, position: int, reads: Sequence[Read], outcomes: Outcomes) -> _Followed | None:
        """Adds the outcomes that need no run."""
        run, launch = self._run, self._run.launches[position]
        with run.building():
            following = launch.following(frozenset(read.site for read in reads))
            outcomes.update((read, following.settled[read.site]) for read in reads if read.site in following.settled)
            code = following.kernel and following.kernel.instrumented and following.kernel.instrumented.labels
            if not (code and self._has_room(position, code) and launch.build_following()):
                return None
        sinks = [*labels.sinks_of_sites(launch.table), *code.sinks]
        table, local = labels.empty_table(launch.table, len(sinks)), 0
        for variable, object_id in launch.table.variables.items():
            table["starts"][0, object_id] = 1 + code.slots[variable] if variable in code.slots else 0
        for variable in code.local:
            object_id = launch.table.arguments.get(variable) or launch.table.variables[variable]
            region = self._plan.regions[position, object_id]
            table["starts"][0, object_id], local = 1 + local, local + region.cells * region.granule
        table["local_labels"] = local
        slots = min(self._plan.slots, max(_LOCAL_LABELS_BYTES // max(local * LABEL_BYTES, 1), 1))
        self._layouts[position].header["slots"] = slots
        nbytes = table.nbytes + max(slots * local, 1) * LABEL_BYTES
        pending = [read for read in reads if read.site in following.sites]
        return _Followed(pending, sinks, table, run.allocate(nbytes), nbytes)

    def _has_room(self, position: int, code: LabelCode) -> bool:
        run, traits = self._run, self._run.backend.device.traits
        private = code.size * LABEL_BYTES + run.launches[position].prepared.unit.declared_bytes["private"]
        if traits.type != "cpu":
            return private * traits.compute_units * _ITEMS_PER_UNIT <= traits.global_memory_bytes // 4
        items = int(np.prod(run.range_of(position).local_size or [traits.max_work_group_size]))
        return private * items <= THREAD_STACK_BYTES // 2

    def _write_table(self, position: int, launch: _Followed, reads: list[Read]) -> None:
        table, sites = launch.table.copy(), self._run.launches[position].table
        table["reads"][0, : len(reads)] = [labels.key(sites, *read) for read in reads]
        self._run.backend.clear(launch.on_device, launch.nbytes)
        self._run.backend.write(launch.on_device, table)

    def _read_table(self, launch: _Followed, reads: list[Read]) -> Iterator[tuple[Read, Sink | None]]:
        """A read that did not come again, for a race, has shown nothing."""
        self._run.backend.read(table := np.empty_like(launch.table), launch.on_device)
        for bit, read in enumerate(reads):
            if table["met"][0, 0] >> bit & 1:
                reached = [launch.sinks[at] for at in np.flatnonzero(table["sinks"][0] >> bit & 1)]
                yield read, min(reached, key=lambda sink: (sink.kind is SinkKind.LOST, sink.at), default=None)
