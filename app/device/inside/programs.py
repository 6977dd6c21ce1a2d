"""The cache of checked and built kernels."""

import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyopencl as cl

from app.checker import prepare
from app.checker.prepare import Prepared
from app.device.inside.driver import BuildError, Driver
from kernels.plan import Launch, Program
from schemas.build_options import read_options

_CAPACITY = 128


@dataclass
class Compiled:
    prepared: Prepared
    # By whether they explain faults, and by any options added for this device.
    variants: dict[tuple[bool, tuple[str, ...]], cl.Kernel] = field(default_factory=dict)
    extra_options: tuple[str, ...] = ()


class ProgramCache:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._compiled: OrderedDict[tuple[Program, str | None, object], Compiled] = OrderedDict()
        self._spent = 0.0

    def take_build_ms(self) -> float:
        """The time spent checking and building since the last call."""
        spent, self._spent = self._spent, 0.0
        return spent * 1000

    def get(self, launch: Launch, roles: Mapping[str, str] | None, admit: Callable[[Prepared], object]) -> Compiled:
        """`roles` is None with checks off. `admit` may refuse a new kernel before a build is spent on it."""
        key = (launch.program, launch.kernel, None if roles is None else frozenset(roles.items()))
        if key not in self._compiled:
            started = time.perf_counter()
            dialect = self._driver.dialect(read_options(launch.program.options))
            prepared = prepare.parse(launch.program, launch.kernel, dialect)
            admit(prepared)
            compiled = Compiled(prepared if roles is None else prepare.check(prepared, roles))
            self._spent += time.perf_counter() - started
            self._build_or_fall_back(compiled)
            self._compiled[key] = compiled
            if len(self._compiled) > _CAPACITY:
                self._compiled.popitem(last=False)
        self._compiled.move_to_end(key)
        return self._compiled[key]

    def _build_or_fall_back(self, compiled: Compiled) -> None:
        """If the checked text fails to build, the plain one tells whether the fault is the caller's or ours."""
        try:
            self.kernel(compiled, explain=False)
        except BuildError as error:
            if compiled.prepared.instrumented is None:
                raise compiled.prepared.refusal(str(error)) from None
            cause = next((line for line in str(error).splitlines() if "error" in line), str(error))
            reason = f"the driver could not build the checked kernel ({cause[:200]})"
            compiled.prepared = compiled.prepared.unchecked(reason)
            self._build_or_fall_back(compiled)

    def kernel(self, compiled: Compiled, explain: bool) -> cl.Kernel:
        key, prepared = (explain, compiled.extra_options), compiled.prepared
        if key not in compiled.variants:
            started = time.perf_counter()
            options = [*prepared.options, *compiled.extra_options]
            compiled.variants[key] = self._driver.build(prepared.text(explain), prepared.name, options)
            self._spent += time.perf_counter() - started
        return compiled.variants[key]
