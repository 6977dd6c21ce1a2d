"""Runs a job: once for each repeat with checks that only raise a flag, and again to explain if one was raised."""

import statistics
from collections.abc import Callable, Mapping

import numpy as np
import pyopencl as cl

from app.checker import records
from app.checker.findings import Explainer
from app.checker.records import Mark
from app.device.inside.driver import BuildError, Driver, require_completion
from app.device.inside.memory import BufferPool, Transfers
from app.device.inside.programs import ProgramCache
from app.device.inside.step import Step
from app.device.protocol import Done, Job, Phase
from schemas.diagnostics import Finding, NotChecked
from schemas.errors import Refusal
from schemas.values import Array

_FULL_IS_MISSING = (
    "only the checks of bounds ran: this version does not look for unwritten_output, uninitialized_read, "
    'data_race, unwaited_copy or oversized_buffer; "checks": "bounds" asks for no more than it has'
)


class Runner:
    def __init__(self, driver: Driver, announce: Callable[[Phase], None]) -> None:
        self.driver = driver
        self.announce = announce
        self.programs = ProgramCache(driver)
        self.pool = BufferPool(driver)
        self.transfers = Transfers(driver, staged=driver.traits.type != "cpu")

    def run(self, job: Job, arrays: Mapping[str, Array]) -> Done:
        self.programs.take_build_ms()
        buffers = {buffer.name: buffer for buffer in job.plan.buffers}
        steps = [Step(self.driver, self.programs, launch, buffers, job.checks != "off") for launch in job.plan.launches]
        done = Done(contained=all(step.prepared.contained for step in steps))
        if not job.build_only and steps:
            self.announce(Phase(name="run"))
            self.pool.make_room(sum(buffer.nbytes for buffer in job.plan.buffers))
            execution = _Execution(self, job, steps, arrays, done.contained)
            try:
                execution.run(done)
            finally:
                self.pool.give_back(execution.taken)
            done.not_checked += [note for step in steps for note in step.prepared.not_checked]
            if job.checks == "full":
                done.not_checked += [step.prepared.note(_FULL_IS_MISSING) for step in steps]
        done.build_ms = self.programs.take_build_ms()
        return done


class _Execution:
    def __init__(
        self, runner: Runner, job: Job, steps: list[Step], arrays: Mapping[str, Array], contained: bool
    ) -> None:
        self._runner = runner
        self._transfers = runner.transfers
        self._job = job
        self._steps = steps
        self._arrays = arrays
        self._inputs_are_safe = contained or job.plan.trusted
        self._inputs_loaded = False
        self.taken: list[cl.Buffer] = []
        self._memory = {buffer.name: self._take(buffer.nbytes) for buffer in job.plan.buffers}
        self._words = np.zeros((len(steps), records.MARK_WORDS), np.uint32)
        self._marks = self._take(self._words.nbytes)

    def _take(self, nbytes: int) -> cl.Buffer:
        self.taken.append(self._runner.pool.take(nbytes))
        return self.taken[-1]

    def run(self, done: Done) -> None:
        times, faulted = [], False
        for _ in range(self._job.repeat):
            self._reset()
            events = [step.enqueue(self._memory, self._marks, slot, None) for slot, step in enumerate(self._steps)]
            faulted |= any(mark.faulted for mark in self._wait(events))
            times.append(sum(event.profile.end - event.profile.start for event in events) / 1e6)
        done.kernel_ms = statistics.median(times)
        if faulted:
            done.findings, done.not_checked = self._explain()
            done.contained &= not done.not_checked
        for buffer in self._job.plan.buffers:
            if buffer.role != "input":
                self._transfers.download(self._arrays[buffer.name], self._memory[buffer.name])

    def _reset(self) -> None:
        for buffer in self._job.plan.buffers:
            if buffer.role == "output":
                self._transfers.clear(self._memory[buffer.name], buffer.nbytes)
            elif buffer.role == "inout" or not self._inputs_loaded:
                self._transfers.upload(self._memory[buffer.name], self._arrays[buffer.name])
        self._inputs_loaded = self._inputs_are_safe
        self._transfers.clear(self._marks, self._words.nbytes)

    def _wait(self, events: list[cl.Event]) -> list[Mark]:
        """The marks of the first steps, one for each event, once each is known to have run."""
        self._runner.driver.queue.finish()
        for step, event in zip(self._steps, events, strict=False):
            require_completion(event, step.prepared.name)
        self._transfers.download(self._words, self._marks)
        marks = [Mark.read(words) for words in self._words[: len(events)]]
        for step, mark in zip(self._steps, marks, strict=False):
            # A barrier that part of a group never reaches can stop the rest, and is already listed.
            if not mark.ran and not step.prepared.may_diverge:
                message = f"the driver reported no error, but {step.prepared.name} did not run to its end"
                raise Refusal.of("kernel_crashed", message)
        return marks

    def _explain(self) -> tuple[list[Finding], list[NotChecked]]:
        self._runner.announce(Phase(name="build"))
        for step in self._steps:
            try:
                step.build_explanation()
            except BuildError as error:
                raise step.prepared.refusal(str(error)) from None
        self._runner.announce(Phase(name="run"))
        table = records.empty_table(self._steps[0].prepared.dialect.wide_atomics)
        on_device = self._take(table.nbytes)
        findings: list[Finding] = []
        notes: list[NotChecked] = []
        events: list[cl.Event] = []
        self._reset()
        for slot, step in enumerate(self._steps):
            self._transfers.clear(on_device, table.nbytes)
            events.append(step.enqueue(self._memory, self._marks, slot, on_device))
            mark = self._wait(events)[-1]
            if step.prepared.instrumented is not None and mark.faulted:
                self._transfers.download(table, on_device)
                found = records.read_table(table, step.prepared.instrumented.table.next_id)
                explained = Explainer(step.prepared, step.launch, step.buffers, mark.local_size).explain(found)
                findings += explained[0]
                notes += explained[1]
            if mark.out_of_records:
                notes.append(
                    step.prepared.note(f"more than {records.CAPACITY} places were at fault; not all are listed")
                )
        if not findings and not notes:
            reason = "a fault was seen in one run but not in the next, from the same inputs; the kernel may have a race"
            notes.append(self._steps[0].prepared.note(reason))
        return findings, notes
