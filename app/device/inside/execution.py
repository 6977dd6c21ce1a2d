"""A job's memory on the device, and runs of its launches from the same inputs."""

import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyopencl as cl

from app.checker import records
from app.checker.prepare import Variant
from app.checker.records import Flag, Mark, Record
from app.device.inside import images, printing
from app.device.inside.driver import require_completion
from app.device.inside.integrity import Integrity
from app.device.inside.step import Step, blaming
from app.device.inside.workshop import Workshop
from app.device.protocol import Done, Job, Phase
from schemas.diagnostics import Finding, NotChecked
from schemas.errors import Refusal
from schemas.values import Array

_LIMITS = {
    Flag.OUT_OF_RECORDS: f"more than {records.CAPACITY} places were at fault; not all are listed",
    Flag.OUT_OF_EPOCHS: "a group passed more barriers than the shadow can count, so races were not judged",
    Flag.OUT_OF_COPIES: "a group had more async copies under way than can be listed; the rest were not followed",
    Flag.SUB_GROUPS: "races within a sub-group were not looked for, since sub_group_barrier may order them",
}


def milliseconds(events: Sequence[cl.Event]) -> list[float]:
    return [(event.profile.end - event.profile.start) / 1e6 for event in events]


def limits_met(step: Step, flags: Flag) -> list[NotChecked]:
    return [step.note(reason) for flag, reason in _LIMITS.items() if flag in flags]


class Execution:
    def __init__(self, shop: Workshop, job: Job, steps: list[Step], arrays: Mapping[str, Array], done: Done) -> None:
        self.shop, self.job, self.steps, self.done = shop, job, steps, done
        self._arrays = arrays
        self._inputs_are_safe = done.contained or job.plan.trusted
        self._inputs_loaded = False
        self._taken: list[cl.Buffer] = []
        plan = job.plan
        self._images = {each.name: images.create(shop.driver, each) for each in plan.buffers if each.image}
        allocations = {name: self.take(nbytes) for name, nbytes in plan.allocations.items() if name not in self._images}
        self._buffers = {
            each.name: allocations[each.allocation] if each.resident is None else shop.residents[each.resident]
            for each in plan.buffers
            if each.image is None
        }
        self._memory: dict[str, cl.Buffer | cl.Image] = {**self._buffers, **self._images}
        self._ends = {stage.stop - 1: number for number, stage in enumerate(plan.stages) if stage.stop > stage.start}
        self._integrity = Integrity(shop, plan, self._buffers) if plan.stages and job.checks == "full" else None
        self._words = np.zeros((len(steps) or 1, records.MARK_WORDS), np.uint32)
        self._marks = self.take(self._words.nbytes)
        self._records: tuple[Array, cl.Buffer] | None = None

    def take(self, nbytes: int) -> cl.Buffer:
        self._taken.append(self.shop.pool.take(nbytes))
        return self._taken[-1]

    def discard(self, buffer: cl.Buffer) -> None:
        self._taken.remove(buffer)
        buffer.release()

    @property
    def breaches(self) -> list[Finding]:
        return self._integrity.findings if self._integrity else []

    def report_times(self, runs: Sequence[Sequence[float]]) -> None:
        """Each run has a time for each launch."""
        self.done.kernel_ms = statistics.median(map(sum, runs))
        self.done.launch_ms = (
            [statistics.median(times) for times in zip(*runs, strict=True)] if self.job.profile else []
        )

    def settle(self) -> None:
        for name in self.job.settles if not self.done.findings else ():
            self._taken.remove(self._buffers[name])
            self.shop.residents[name] = self._buffers[name]

    def close(self) -> None:
        if self._integrity:
            self._integrity.close()
        self.shop.pool.give_back(self._taken)
        for image in self._images.values():
            image.release()

    def reset(self) -> None:
        transfers = self.shop.transfers
        for buffer in self.job.plan.buffers:
            if (
                buffer.memory is not None
                or buffer.resident is not None
                or (buffer.role == "input" and self._inputs_loaded)
            ):
                continue
            if buffer.image is not None:
                images.upload(self.shop.driver, self._images[buffer.name], self._arrays[buffer.name])
            elif buffer.role == "output":
                transfers.clear(self._buffers[buffer.name], buffer.nbytes)
            else:
                transfers.upload(self._buffers[buffer.name], self._arrays[buffer.name])
        self._inputs_loaded = self._inputs_are_safe
        transfers.clear(self._marks, self._words.nbytes)
        if self._integrity:
            self._integrity.begin()

    def download(self) -> None:
        """After the last run, since it overwrites the inputs of an `inout`."""
        for buffer in self.job.plan.buffers:
            if buffer.returned and buffer.image is not None:
                images.download(self.shop.driver, self._arrays[buffer.name], self._images[buffer.name])
            elif buffer.returned:
                self.shop.transfers.download(self._arrays[buffer.name], self._buffers[buffer.name])

    def build(self, variant: Variant, steps: Sequence[Step]) -> None:
        self.shop.announce(Phase(name="build"))
        for step in steps:
            step.build(variant)
        self.shop.announce(Phase(name="run"))

    @contextlib.contextmanager
    def printing(self) -> Iterator[None]:
        """Keeps what one run prints, in place of what an earlier one did."""
        if not any(step.prepared.unit.calls("printf") for step in self.steps):
            yield
            return
        with printing.capture() as printed:
            yield
        self.done.printed, self.done.dropped_bytes = printed.kept.decode(errors="replace"), printed.dropped

    def enqueue(self, position: int, variant: Variant, checker: Sequence[cl.Buffer | None]) -> cl.Event:
        step = self.steps[position]
        for name in step.launch.clears:
            self.shop.transfers.clear(self._buffers[name], self.job.plan.named[name].nbytes)
        with blaming(step.stage):
            event = self._launch(position, variant, checker)
        if (number := self._ends.get(position)) is not None:
            if self._integrity:
                stage = self.job.plan.stages[number]
                steps = self.steps[stage.start : stage.stop]
                self._integrity.verify(number, all(each.prepared.is_wholly_checked for each in steps))
            for name in self.job.plan.stages[number].keeps:
                self.shop.transfers.download(self._arrays[name], self._buffers[name])
        return event

    def _launch(self, position: int, variant: Variant, checker: Sequence[cl.Buffer | None]) -> cl.Event:
        step, memory = self.steps[position], self._memory
        compiles, alone = step.compiles_at_launch(variant), step.stage is not None and not step.launch.program.trusted
        if not (compiles or alone):
            return step.enqueue(memory, self._marks, position, variant, checker)
        # If the worker then hangs or dies, the server knows whose doing it was.
        queue, culprit = self.shop.driver.queue, position if alone else None
        queue.finish()
        self.shop.announce(Phase(name="launch" if compiles else "run", position=culprit))
        event = step.enqueue(memory, self._marks, position, variant, checker)
        if compiles:
            step.await_start(event, variant)
            self.shop.announce(Phase(name="run", position=culprit))
        if alone:
            queue.finish()
            self.shop.announce(Phase(name="run"))
        return event

    def wait(self, events: Mapping[int, cl.Event]) -> list[Mark]:
        """The marks of the steps at these positions, once each is known to have run."""
        self.shop.driver.queue.finish()
        for position, event in events.items():
            with blaming(self.steps[position].stage):
                require_completion(event, self.steps[position].prepared.name)
        self.shop.transfers.download(self._words, self._marks)
        marks = {position: Mark.read(self._words[position]) for position in events}
        for position, mark in marks.items():
            # A barrier that part of a group never reaches can stop the rest, and is already listed.
            if not mark.ran and not (step := self.steps[position]).prepared.may_diverge:
                with blaming(step.stage):
                    message = f"the driver reported no error, but {step.prepared.name} did not run to its end"
                    raise Refusal.of("kernel_crashed", message)
        return list(marks.values())

    def record(
        self, position: int, variant: Variant, shadow: Sequence[cl.Buffer | None] = ()
    ) -> tuple[cl.Event, Mark, list[Record]]:
        """Runs one step with a build that counts its faults."""
        kernel = self.steps[position].prepared
        if self._records is None:
            empty = records.empty_table(kernel.dialect.wide_atomics)
            self._records = empty, self.take(empty.nbytes)
        table, on_device = self._records
        self.shop.transfers.clear(on_device, table.nbytes)
        event = self.enqueue(position, variant, [on_device, *shadow])
        (mark,) = self.wait({position: event})
        if kernel.instrumented is None or Flag.FAULTED not in mark.flags:
            return event, mark, []
        self.shop.transfers.download(table, on_device)
        return event, mark, records.read_table(table, kernel.instrumented.table.next_id)
