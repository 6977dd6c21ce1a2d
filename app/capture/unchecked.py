"""The launches that run as they are, with the program's own kernels."""

from collections.abc import Sequence

from app.capture import api_errors
from app.capture.backend import event_times
from app.capture.collector import Collector, SeenLaunch
from app.capture.devices import Kernel
from app.capture.launch_call import LaunchCall, LaunchFlag
from app.capture.memory import Memories
from app.capture.planning import InvalidLaunch
from app.capture.programs import Unchecked
from app.capture.wire import WORD_BYTES, Connection, DriverError, Field, Output, signed, word_field, words

_MAY_NOT_WAIT = "it was enqueued in a callback, or while a user event was pending, where checking it could deadlock"


class UncheckedLaunches:
    """Runs one process's unchecked launches, and lists each with its reason."""

    def __init__(self, connection: Connection, collector: Collector, memories: Memories, is_timed: bool) -> None:
        self._connection, self._collector, self._memories, self._is_timed = connection, collector, memories, is_timed

    def run(self, call: LaunchCall, raw: Sequence[int], kernel: Kernel | None, reason: Exception) -> list[Field]:
        """Gives the answer to the library."""
        self._connection.has_run = True
        outputs, value = self._connection.call(
            "clEnqueueNDRangeKernel", *raw[:8], Output(WORD_BYTES) if self._is_timed else raw[8]
        )
        code = signed(value)
        event = int.from_bytes(outputs[0], "little") if self._is_timed and not code else 0
        nanoseconds = self._duration(event) if event else 0
        if event and not raw[8]:
            self._connection.defer("clReleaseEvent", event)
        self._list(call, kernel, reason, code, nanoseconds)
        return [word_field(code), word_field(event if raw[8] else 0)]

    def ran(self, call: LaunchCall, code: int) -> None:
        """Hears of a launch that the library ran as it is, since it could not wait."""
        self._list(call, None, Unchecked(_MAY_NOT_WAIT), code)

    def _list(
        self, call: LaunchCall, kernel: Kernel | None, reason: Exception, code: int, nanoseconds: int = 0
    ) -> None:
        """Reports an unchecked launch, to which the driver answered `code`."""
        seen = SeenLaunch(call, kernel, self._memories)
        if code:
            cause = str(reason) if isinstance(reason, InvalidLaunch) else None
            finding = api_errors.refusal(f"the launch of {call.kernel or 'a kernel'}", code, cause, call.kernel or None)
            self._collector.add_refused(seen, finding)
        elif all(call.range.global_size):
            for memory in filter(None, map(self._memories.find, call.serials)):
                memory.contents.set(memory.whole)
            if LaunchFlag.USES_SVM in call.flags or any(field.tag == "s" for field in call.arguments):
                self._memories.set_svm()
            self._collector.add_unchecked(seen, f"ran as it is, unchecked: {reason}", nanoseconds)
        else:
            self._collector.add_empty()

    def _duration(self, event: int) -> int:
        """Waits for a launch, and gives its time in nanoseconds. One that failed has none."""
        try:
            self._connection.require("clWaitForEvents", 1, words(event))
            start, end = event_times(self._connection, event)
        except DriverError:
            return 0
        return max(end - start, 0)
