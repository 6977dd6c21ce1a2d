"""A driver's compiler: its dialect of OpenCL C, and the flags that each build needs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files

import numpy as np

from app.checker import builtins
from app.checker.ast import Kind, Unit
from app.checker.compile import PreparedKernel
from app.checker.dialect import Dialect
from app.checker.frontend.libclang import predefined
from app.checker.launch.backend import COMPLETE, FOR_HOPPER, LIBRARY_PREFIX, Backend, BuildError, Event, Kernel
from app.checker.preprocessor.probe import MacroProbe
from app.checker.preprocessor.questions import FILE_TESTS, OPERATORS, Question, Unanswered
from app.checker.quirks import Quirk
from schemas.build_options import Options
from schemas.errors import Refusal
from schemas.plan import Launch, NDRange
from schemas.tensor import ceil_div
from schemas.values import Array

# Those that the checker needs or that many kernels test, beyond clang's own and the device's extensions.
_USUAL_MACROS = (
    *("__OPENCL_VERSION__", "__IMAGE_SUPPORT__", "__EMBEDDED_PROFILE__", "__FAST_RELAXED_MATH__", "CL_VERSION_3_1"),
    *("FP_FAST_FMA", "FP_FAST_FMAF", "FP_FAST_FMA_HALF", "__ENDIAN_LITTLE__"),
    *("__NV_CL_C_VERSION", "__NVPTX__", "__CUDA_ARCH__", "__AMD__", "__AMDGCN__", "__GPU__", "__CPU__"),
    *("__APPLE__", "__linux__", "__x86_64__", "__aarch64__", "__SSE2__", "__AVX__", "__AVX2__", "__AVX512F__"),
    *("POCL_DEVICE_ADDRESS_BITS", "cl_khr_fp16", "cl_khr_fp64", "cl_khr_int64", "cl_khr_subgroups"),
)
# All that these have is in OpenCL C 3.0 too, as optional features. A device that lacks one may have what a kernel uses.
_SUBSETS_OF_3_0 = {"CL2.0": "200", "CL3.1": "310"}
_MACRO_TEXT_BYTES = 2**16
_SMALL_RANGE = 2**14
# Without the assembler's optimiser a kernel runs ten times as long, which only one with a loop can feel.
_MANY_ACCESSES, _MANY_BESIDE_A_LOOP = 64, 256
_LIBRARY_GROUP = 64


def require_completion(backend: Backend, event: Event, kernel: str) -> None:
    if (status := backend.status(event)) != COMPLETE:
        raise Refusal.of("kernel_crashed", f"the driver did not run {kernel}: its event has status {status}")


def run_into(backend: Backend, kernel: Kernel, result: Array, size: NDRange, *scalars: bytes) -> None:
    """Runs a small kernel of ours, whose first argument is `result`."""
    buffer = backend.allocate(result.nbytes)
    backend.write(buffer, result)
    event = backend.enqueue(kernel, [buffer, *scalars], size)
    backend.finish()
    require_completion(backend, event, "it")
    backend.read(result, buffer)
    backend.release(buffer)


def allows_quick_build(launch: Launch) -> bool:
    """Whether, under `full`, the launch is so small that its build takes longer than its run."""
    wants_speed = launch.program.is_builtin or any(option in ("-O1", "-O2", "-O3") for option in launch.program.options)
    return math.prod(launch.global_size) <= _SMALL_RANGE and not wants_speed


def quick_flags(quirks: Quirk, prepared: PreparedKernel) -> list[str]:
    """The flags that shorten this build, or none if the optimiser is needed, or worth its time."""
    if Quirk.SLOW_OPTIMISER in quirks and not _needs_optimiser(prepared.unit):
        return ["-cl-opt-disable"]
    return ["-cl-nv-opt-level=0"] if Quirk.SLOW_ASSEMBLER in quirks and _is_long(prepared) else []


def _is_long(prepared: PreparedKernel) -> bool:
    accesses = len(prepared.instrumented.table.shadowed) if prepared.instrumented and prepared.is_full else 0
    nodes = (node for function in prepared.unit.reached for node in function.body.walk())
    loops = any(node.kind is Kind.LOOP or (node.kind is Kind.JUMP and node.word == "goto") for node in nodes)
    return accesses >= (_MANY_BESIDE_A_LOOP if loops else _MANY_ACCESSES)


def _needs_optimiser(unit: Unit) -> bool:
    """Without it, PoCL 7.1 gets sub-groups wrong, and can leave get_global_id and its like undefined in a helper."""
    if unit.uses_sub_groups or any(name.startswith("work_group_") for name in unit.built_ins):
        return True
    nodes = (node for function in unit.reached if function is not unit.kernel for node in function.body.walk())
    names = {node.word for node in nodes if node.kind is Kind.CALL and node.function is None}
    return any(name.startswith(("get_", "printf")) or builtins.is_collective(name) for name in names)


class Compiler:
    """Builds texts on one backend, with the flags that its driver's quirks call for."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.device = backend, backend.device
        self._dialects: dict[tuple[str, ...], Dialect] = {}
        self._own: dict[str, Kernel] = {}

    def build(self, prepared: PreparedKernel, text: str, extra_flags: Sequence[str] = ()) -> Kernel:
        quirks, flags = self.device.quirks, [*prepared.dialect.for_compiler, "-w", *extra_flags]
        if prepared.instrumented is not None and Quirk.MISCOMPILES_BARRIERS in quirks and prepared.unit.synchronises:
            flags.append("-cl-opt-disable")
        if prepared.instrumented is not None and Quirk.NEEDS_OPTIMISER in quirks:
            flags = [flag for flag in flags if flag != "-cl-opt-disable"]
        if prepared.options.quick_build:
            flags += quick_flags(quirks, prepared)
        if Quirk.BUILDS_PTX in quirks and prepared.unit.calls(builtins.WARPGROUP_MULTIPLY):
            flags.append(FOR_HOPPER)
        hides_images = Quirk.HIDES_IMAGE_BUILT_INS in quirks and prepared.dialect.standard < "CL3.0"
        if hides_images and self.device.has_images and "_image" in text:
            flags.append("-D__opencl_c_images=1")
        if Quirk.ADDS_BARRIERS in quirks and self.device.environment.get("POCL_FORCE_PARALLEL_OUTER_LOOP") == "0":
            # Its cache is keyed by the flags but not by that setting, and may hold a wrong build made without it.
            flags.append("-D__fp_no_added_barriers")
        return self.backend.build(text, prepared.name, flags)

    def enqueue_library_kernel(self, name: str, arguments: Sequence[object], items: int) -> Event:
        """One that has a file of its name in the device library. Its range is rounded up to whole groups."""
        if name not in self._own:
            text = files("app.checker.devicelib").joinpath(f"{name}.cl").read_text("utf-8")
            self._own[name] = self.backend.build(text, LIBRARY_PREFIX + name, Options().for_compiler)
        group = min(_LIBRARY_GROUP, self.backend.largest_group(self._own[name]))
        return self.backend.enqueue(self._own[name], arguments, NDRange((ceil_div(items, group) * group,), (group,)))

    def dialect(self, options: Options) -> Dialect:
        if (key := tuple(options.for_compiler)) not in self._dialects:
            found = self._probe(options)
            if isinstance(found, Unanswered) and (version := _SUBSETS_OF_3_0.get(options.standard)):
                found = self._in_3_0(options, version) or found
            if isinstance(found, Unanswered):
                message = f"this device does not build with {' '.join(options.for_compiler)}: {found.log}"
                raise Refusal.of("build_failed", message, ("options",))
            self._dialects[key] = found
        return self._dialects[key]

    def _in_3_0(self, options: Options, version: str) -> Dialect | None:
        """The source still sees the version that it asked for."""
        if isinstance(dialect := self._probe(replace(options, standard="CL3.0")), Unanswered):
            return None
        own = {"__OPENCL_C_VERSION__": version, f"CL_VERSION_{version[0]}_{version[1]}": version}
        return replace(dialect, macros=tuple((dict(dialect.macros) | own).items()))

    def _probe(self, options: Options) -> Dialect | Unanswered:
        probe, traits = MacroProbe(lambda text: self._written_by(text, options)), self.device.traits
        names = dict.fromkeys([*predefined(options.standard).particular, *_USUAL_MACROS, *self.device.extensions])
        usual = [Question(name) for name in names if name.isidentifier()]
        answers = probe.at_once([*usual, *map(Question, (*OPERATORS, *FILE_TESTS))])
        if isinstance(answers, Unanswered):
            return answers
        macros = tuple((question.name, value) for question in usual if isinstance(value := answers[question], str))
        may_differ = traits.non_uniform_groups and options.standard >= "CL2.0"
        return Dialect(
            options.standard, options.flags, traits.address_bits, macros, self.device.quirks, probe, may_differ
        )

    def _written_by(self, text: str, options: Options) -> str | Unanswered:
        """Runs a text of probe.cl with the caller's own options alone, since ours would change its answers."""
        try:
            kernel = self.backend.build(text, "macros", options.for_compiler)
        except BuildError as error:
            return Unanswered(str(error)[:500])
        result = np.zeros(_MACRO_TEXT_BYTES, np.uint8)
        run_into(self.backend, kernel, result, NDRange((1,)), np.uint32(result.size).tobytes())
        return result.tobytes().rstrip(b"\0").decode(errors="replace")
