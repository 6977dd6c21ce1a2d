"""Decides what becomes of each launch: it is checked here and now, or from a template, or runs as it is."""

import contextlib
import fnmatch
import logging
from collections.abc import Callable, Sequence

import numpy as np

from app.capture import planning
from app.capture.collector import Collector, SeenLaunch
from app.capture.devices import Device, Kernel
from app.capture.launch_call import LaunchCall, LaunchFlag
from app.capture.memory import Memories
from app.capture.options import RunOptions
from app.capture.planning import InvalidLaunch, PlannedLaunch
from app.capture.programs import Programs, Unchecked
from app.capture.saving import Saver, separates
from app.capture.templates import Template, Templates
from app.capture.unchecked import UncheckedLaunches
from app.capture.wire import Connection, Disconnected, DriverError, Field, Reader, signed, word_field
from app.checker.abi.records import Mark
from app.checker.compile import Variant
from app.checker.launch.check import RunSettings, check_launches, of_whole_launch
from app.checker.launch.compiled import BuildPolicy, CompiledLaunch
from app.checker.launch.memory import BorrowedMemory
from app.checker.launch.report import LaunchReport
from app.checker.launch.run import Executable
from schemas.diagnostics import Checks, NotChecked
from schemas.errors import Refusal
from schemas.image import Sampler


class _NoRoom(Unchecked):
    """The device has no room for a launch's shadow, or for the copies of its buffers."""


def _require_checks(compiled: CompiledLaunch) -> None:
    """Otherwise the program's own kernel does as well."""
    if compiled.prepared.instrumented is None:
        raise Unchecked(compiled.not_checked[0].reason.removeprefix("no access was checked: "))


class Launcher:
    """Checks one process's launches."""

    def __init__(
        self,
        connection: Connection,
        options: RunOptions,
        collector: Collector,
        saver: Saver | None,
        programs: Programs,
        memories: Memories,
        device_of: Callable[[LaunchCall], Device],
    ) -> None:
        self._connection, self._options, self._collector, self._saver = connection, options, collector, saver
        self._programs, self._memories, self._device_of = programs, memories, device_of
        self.templates = Templates()
        self.unchecked = UncheckedLaunches(connection, collector, memories, is_timed=options.checks == "off")
        self.samplers: dict[int, Sampler] = {}

    def answer(self, call: LaunchCall, raw: Sequence[int]) -> list[Field]:
        """`raw` has the arguments of clEnqueueNDRangeKernel, whose pointers hold until the answer is sent."""
        device = kernel = None
        try:
            self._require_wanted(call)
            units = self._programs.build(call.build, call.device)
            kernel = (device := self._device_of(call)).kernel(units, call.kernel)
            try:
                return self._check(call, raw, device, kernel)
            except Refusal as refusal:
                if refusal.code == "build_failed":
                    device.give_up(units, call.kernel, str(refusal))
                raise (InvalidLaunch if refusal.code == "invalid_launch" else Unchecked)(str(refusal)) from None
        except (Unchecked, DriverError) as reason:
            return self.unchecked.run(call, raw, kernel, reason)
        except Disconnected:
            raise
        except Exception as error:
            logging.getLogger("fencepost").debug("The check of %s failed", call.kernel, exc_info=True)
            return self.unchecked.run(call, raw, kernel, Unchecked(f"the checker failed: {error!r}"))
        finally:
            if device:
                device.backend.release_events()

    def _require_wanted(self, call: LaunchCall) -> None:
        patterns = self._options.kernels
        if not (call.kernel and call.context and call.range.global_size and all(call.range.global_size)):
            raise Unchecked("its kernel, queue or range is not known")
        if self._options.checks == "off":
            raise Unchecked("checks is off")
        if patterns and not any(fnmatch.fnmatchcase(call.kernel, pattern) for pattern in patterns):
            raise Unchecked("it does not match --kernel")
        if LaunchFlag.USES_SVM in call.flags:
            raise Unchecked("it was given memory through clSetKernelExecInfo, which only a pointer in memory reaches")

    def _check(self, call: LaunchCall, raw: Sequence[int], device: Device, kernel: Kernel) -> list[Field]:
        uses_template = self._options.checks == "bounds" and self._saver is None
        varying = self.templates.varying(call, kernel) if uses_template else set()
        local_size = call.range.local_size if kernel.unit.uses_sub_groups else None
        sub_group_size = device.backend.sub_group_size(raw[1], local_size) if local_size else None
        planned = planning.plan_launch(call, kernel, self._memories, self.samplers, varying, sub_group_size)
        notes = [*device.notes, *(NotChecked(reason=reason, kernel=call.kernel) for reason in planned.reasons)]
        seen = SeenLaunch(call, kernel, self._memories)
        if uses_template:
            _require_checks(compiled := self.templates.compile(call, device, kernel, planned))
            row = self._collector.row(seen, compiled.sites, [*notes, *compiled.not_checked], compiled.has_free_size)
            template = Template(kernel, compiled, compiled.kernel(Variant.EXPLAIN), row)
            return self.templates.offer(call, device.backend, template, varying)
        try:
            self._check_now(seen, raw, device, planned, self._options.checks, notes)
        except _NoRoom as cause:
            notes.append(NotChecked(reason=f"only the checks of bounds ran: {cause}", kernel=call.kernel))
            self._check_now(seen, raw, device, planned, "bounds", notes)
        return [word_field(0), word_field(device.backend.take_event() if raw[8] else 0)]

    def _check_now(
        self,
        seen: SeenLaunch,
        raw: Sequence[int],
        device: Device,
        planned: PlannedLaunch,
        checks: Checks,
        notes: Sequence[NotChecked],
    ) -> None:
        """Waits for what the launch depends on, and runs it to its end."""
        backend, (queue, *_, waits, wait_list, _) = device.backend, raw[:9]
        executable = Executable(device.programs, planned.plan, checks, BuildPolicy.PROVE_LARGE)
        _require_checks(compiled := executable.launches[0])
        if waits % 2**32 or wait_list:
            # The first fails if one of them has, and the second if they are of another context.
            self._connection.require("clWaitForEvents", waits, wait_list)
            self._connection.require("clEnqueueMarkerWithWaitList", queue, waits, wait_list, 0)
        self._connection.require("clFinish", queue)
        backend.samplers = {sampler: handle for handle, sampler in self._given_samplers(seen.call)}
        initialised = planned.initialised()
        with contextlib.closing(BorrowedMemory(backend, planned.plan, planned.memories, initialised)) as memory:
            report = self._run(executable, memory, device, queue)
            # It has now had its effect, so no failure may have it run again.
            try:
                planned.initialise(report.initialised)
                row = self._collector.row(seen, compiled.sites, [*notes, *report.not_checked])
                new = self._collector.add_checked(seen, row, report)
                if self._saver and (new or self._options.saves_all):
                    path = self._saver.save(seen, planned, backend, {**planned.memories, **memory.copies}, initialised)
                    for finding in new:
                        finding.finding.saved, finding.finding.saved_apart = path, separates(planned) or None
                self._collector.announce(new)
            except Disconnected:
                raise
            except Exception as error:
                self._collector.add_gap(f"a launch of {seen.call.kernel} could not be reported or saved: {error}")

    def _given_samplers(self, call: LaunchCall) -> list[tuple[int, Sampler]]:
        return [(each.word, self.samplers[each.word]) for each in call.arguments if each.word in self.samplers]

    def _run(self, executable: Executable, memory: BorrowedMemory, device: Device, queue: int) -> LaunchReport:
        """If it fails, the buffers are left as they were."""
        try:
            with device.backend.launching_on(queue):
                return check_launches(executable, memory, RunSettings(coverage=False, maps=self._options.draws_maps))
        except Exception as error:
            if self._connection.has_run and not isinstance(error, Disconnected):
                memory.restore()
                device.backend.finish()
            is_limit = isinstance(error, Refusal) and error.code == "limit_exceeded"
            if executable.has_shadow and (is_limit or isinstance(error, DriverError | MemoryError)):
                raise _NoRoom(str(error).partition(";")[0]) from None
            raise

    def ended(self, message: Reader, executable: str) -> None:
        """Hears of a launch from a template that was the first, or that found something."""
        template, status = self.templates.held[message.word()], signed(message.word())
        mark, table = Mark.read(np.frombuffer(message.field().data, np.uint32)), message.field().data
        seen = SeenLaunch(LaunchCall.read(message, executable), template.kernel, self._memories)
        compiled, report = template.compiled, template.explain(mark, table) if table else LaunchReport()
        notes = list(report.not_checked)
        if status or not (mark.ran or compiled.prepared.may_diverge):
            template.row.failed += 1
            notes.append(compiled.note(f"it did not run to its end (its event has the status {status})"))
        self._collector.add_ended(seen, template.row, report.findings, of_whole_launch(compiled, mark), notes)
