"""A job's memory on the device, and runs of its launches from the same inputs."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from app.checker import records
from app.checker.prepare import Variant
from app.checker.records import Flag, Mark, Record
from app.device.inside import images, printing
from app.device.inside.driver import BuildError, Driver, require_completion
from app.device.inside.memory import BufferPool, Transfers
from app.device.inside.step import Step
from app.device.protocol import Done, Job, Phase
from schemas.diagnostics import NotChecked
from schemas.errors import Refusal
from schemas.values import Array

_LIMITS = {
    Flag.OUT_OF_RECORDS: f"more than {records.CAPACITY} places were at fault; not all are listed",
    Flag.OUT_OF_EPOCHS: "a group passed more barriers than the shadow can count, so races were not judged",
    Flag.OUT_OF_COPIES: "a group had more async copies under way than can be listed; the rest were not followed",
    Flag.SUB_GROUPS: "races within a sub-group were not looked for, since sub_group_barrier may order them",
}


@dataclass(frozen=True)
class Workshop:
    """What a worker keeps from job to job."""

    driver: Driver
    pool: BufferPool
    transfers: Transfers
    announce: Callable[[Phase], None]


def milliseconds(events: Sequence[cl.Event]) -> float:
    return sum(event.profile.end - event.profile.start for event in events) / 1e6


def limits_met(step: Step, flags: Flag) -> list[NotChecked]:
    return [step.prepared.note(reason) for flag, reason in _LIMITS.items() if flag in flags]


class Execution:
    def __init__(self, shop: Workshop, job: Job, steps: list[Step], arrays: Mapping[str, Array], done: Done) -> None:
        self.shop, self.job, self.steps, self.done = shop, job, steps, done
        self._arrays = arrays
        self._inputs_are_safe = done.contained or job.plan.trusted
        self._inputs_loaded = False
        self._taken: list[cl.Buffer] = []
        self._buffers = {each.name: self.take(each.nbytes) for each in job.plan.buffers if each.image is None}
        self._images = {each.name: images.create(shop.driver, each) for each in job.plan.buffers if each.image}
        self._words = np.zeros((len(steps), records.MARK_WORDS), np.uint32)
        self._marks = self.take(self._words.nbytes)
        self._records: tuple[Array, cl.Buffer] | None = None

    def take(self, nbytes: int) -> cl.Buffer:
        self._taken.append(self.shop.pool.take(nbytes))
        return self._taken[-1]

    def discard(self, buffer: cl.Buffer) -> None:
        self._taken.remove(buffer)
        buffer.release()

    def close(self) -> None:
        self.shop.pool.give_back(self._taken)
        for image in self._images.values():
            image.release()

    def reset(self) -> None:
        transfers = self.shop.transfers
        for buffer in self.job.plan.buffers:
            if buffer.role == "input" and self._inputs_loaded:
                continue
            if buffer.image is not None:
                images.upload(self.shop.driver, self._images[buffer.name], self._arrays[buffer.name])
            elif buffer.role == "output":
                transfers.clear(self._buffers[buffer.name], buffer.nbytes)
            else:
                transfers.upload(self._buffers[buffer.name], self._arrays[buffer.name])
        self._inputs_loaded = self._inputs_are_safe
        transfers.clear(self._marks, self._words.nbytes)

    def download(self) -> None:
        """After the last run, since it overwrites the inputs of an `inout`."""
        for buffer in self.job.plan.buffers:
            if buffer.role != "input" and buffer.image is not None:
                images.download(self.shop.driver, self._arrays[buffer.name], self._images[buffer.name])
            elif buffer.role != "input":
                self.shop.transfers.download(self._arrays[buffer.name], self._buffers[buffer.name])

    def build(self, variant: Variant) -> None:
        self.shop.announce(Phase(name="build"))
        for step in self.steps:
            try:
                step.build(variant)
            except BuildError as error:
                raise step.prepared.refusal(str(error)) from None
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
        step, memory = self.steps[position], self._buffers | self._images
        if not step.compiles_at_launch(variant):
            return step.enqueue(memory, self._marks, position, variant, checker)
        self.shop.driver.queue.finish()
        self.shop.announce(Phase(name="launch"))
        event = step.enqueue(memory, self._marks, position, variant, checker)
        step.await_start(event, variant)
        self.shop.announce(Phase(name="run"))
        return event

    def wait(self, events: Mapping[int, cl.Event]) -> list[Mark]:
        """The marks of the steps at these positions, once each is known to have run."""
        self.shop.driver.queue.finish()
        for position, event in events.items():
            require_completion(event, self.steps[position].prepared.name)
        self.shop.transfers.download(self._words, self._marks)
        marks = {position: Mark.read(self._words[position]) for position in events}
        for position, mark in marks.items():
            # A barrier that part of a group never reaches can stop the rest, and is already listed.
            if not mark.ran and not (kernel := self.steps[position].prepared).may_diverge:
                raise Refusal.of(
                    "kernel_crashed", f"the driver reported no error, but {kernel.name} did not run to its end"
                )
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
