"""The checker's `Backend` on a PyOpenCL queue."""

import contextlib
import ctypes
import linecache
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import pyopencl as cl

from app.checker import quirks
from app.checker.builtins import BUFFER_ALIGNMENT
from app.checker.launch.backend import FOR_HOPPER, BufferPart, BuildError, DeviceDescription, LaunchError
from app.runtime import hopper, images
from app.runtime.allocator import BufferPool, Transfers, works_in_host_memory
from schemas.image import Sampler
from schemas.plan import DeviceTraits, NDRange
from schemas.reply import DeviceType
from schemas.values import Array

# PoCL's log names files on the server, which mean nothing to a caller.
_SERVER_PATH = re.compile(r" ?<Spelling=[^>]*>|/\S+(?=\.cl:)")
# Looking through PyOpenCL's module finds the loader that it is linked to, for the calls that it does not offer.
_LOADER = ctypes.CDLL(cl._cl.__file__)
_SUB_GROUP_SIZES_INTEL = 0x4108
_STATUS, _START, _END = cl.event_info.COMMAND_EXECUTION_STATUS, cl.profiling_info.START, cl.profiling_info.END
_TYPES: dict[int, DeviceType] = {
    cl.device_type.GPU: "gpu",
    cl.device_type.CPU: "cpu",
    cl.device_type.ACCELERATOR: "accelerator",
}


def type_of(device: cl.Device) -> DeviceType:
    return next((name for bit, name in _TYPES.items() if device.type & bit), "other")


def _sub_group_sizes(device: cl.Device) -> tuple[int, ...]:
    sizes, written = (ctypes.c_size_t * 64)(), ctypes.c_size_t()
    room, handle = ctypes.c_size_t(ctypes.sizeof(sizes)), ctypes.c_void_p(device.int_ptr)
    failed = _LOADER.clGetDeviceInfo(handle, _SUB_GROUP_SIZES_INTEL, room, sizes, ctypes.byref(written))
    return () if failed else tuple(sizes[: written.value // ctypes.sizeof(ctypes.c_size_t)])


def _has_non_uniform_groups(device: cl.Device) -> bool:
    """OpenCL 2.x requires them, and only from 3.0 on can a device be asked."""
    with contextlib.suppress(cl.Error):
        return device.version.startswith("OpenCL 2.") or bool(device.non_uniform_work_group_support)
    return False


def _describe(device: cl.Device) -> DeviceDescription:
    extensions = tuple(device.extensions.split())
    traits = DeviceTraits(
        type=type_of(device),
        compute_units=device.max_compute_units,
        max_work_group_size=device.max_work_group_size,
        max_work_item_sizes=tuple(device.max_work_item_sizes),
        local_memory_bytes=device.local_mem_size,
        global_memory_bytes=device.global_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        max_constant_bytes=device.max_constant_buffer_size,
        address_bits=device.address_bits,
        max_parameter_bytes=device.max_parameter_size,
        max_constant_arguments=device.max_constant_args,
        max_read_images=device.max_read_image_args,
        max_write_images=device.max_write_image_args,
        max_samplers=device.max_samplers,
        vector_floats=device.native_vector_width_float,
        sub_buffer_alignment=max(device.mem_base_addr_align // 8, BUFFER_ALIGNMENT),
        non_uniform_groups=_has_non_uniform_groups(device),
    )
    return DeviceDescription(
        environment=os.environ,
        identity=repr((device.name, device.version, device.driver_version)),
        traits=traits,
        extensions=extensions,
        quirks=quirks.of_driver(device.platform.version, extensions),
        has_images=bool(device.image_support),
        sub_group_sizes=_sub_group_sizes(device) if "cl_intel_required_subgroup_size" in extensions else (),
    )


def _new_kernel(program: cl.Program | cl._cl._Program, name: str) -> cl.Kernel:
    kernel = cl.Kernel(program, name)
    # PyOpenCL writes Python for each kernel object, leaves its text there for good, and looks through all for a name.
    linecache.clearcache()
    return kernel


class OpenCLBackend:
    """An in-order queue with profiling, and the pool of buffers that its launches share."""

    def __init__(self, queue: cl.CommandQueue, host_bytes: int | None = None) -> None:
        """`host_bytes` is the process's limit on memory, towards which a CPU device's buffers count."""
        self.queue, self.context, self.device = queue, queue.context, _describe(queue.device)
        self.pool = BufferPool(self.context, self.device.traits, host_bytes)
        self.transfers = Transfers(queue, staged=self.device.traits.type != "cpu")
        # The constants that stay on the device from plan to plan, by key.
        self.residents: dict[str, cl.Buffer] = {}
        self.failed_builds = 0
        self._samplers: dict[Sampler, cl.Sampler] = {}

    @cached_property
    def works_in_host_memory(self) -> bool:
        may = quirks.Quirk.WORKS_IN_HOST_MEMORY in self.device.quirks and self.device.traits.type == "cpu"
        return may and works_in_host_memory(self.queue)

    def build(self, text: str, kernel: str, flags: Sequence[str]) -> cl.Kernel:
        # The bare binding, since `cl.Program` adds an include path and options from the environment.
        program = cl._cl._Program(self.context, text)
        try:
            program._build(options := " ".join(flags).encode(), None)
            if FOR_HOPPER in flags:
                (ptx,) = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
                program = cl._cl._Program(self.context, [self.queue.device], [hopper.retarget(ptx)])
                program._build(options, None)
        except cl.Error as error:
            self.failed_builds += 1
            log = str(program.get_build_info(self.queue.device, cl.program_build_info.LOG))
            raise BuildError(_SERVER_PATH.sub("", log).strip() or str(error)) from None
        try:
            return _new_kernel(program, kernel)
        except cl.LogicError as error:  # Oclgrind accepts a program that it cannot run, and then has no such kernel.
            raise BuildError(str(error)) from None

    def required_local_size(self, kernel: cl.Kernel) -> tuple[int, ...]:
        return tuple(kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, self.queue.device))

    def largest_group(self, kernel: cl.Kernel) -> int:
        return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.queue.device)

    def allocate(self, nbytes: int) -> cl.Buffer:
        self.pool.make_room(nbytes)
        return self.pool.take(nbytes)

    def release(self, handle: cl.Buffer) -> None:
        self.pool.give_back([handle])

    def clear(self, handle: cl.Buffer, nbytes: int) -> None:
        self.transfers.clear(handle, nbytes)

    def copy(self, target: cl.Buffer | cl.Image, source: cl.Buffer | cl.Image, nbytes: int) -> None:
        if isinstance(target, cl.Image) or isinstance(source, cl.Image):
            images.copy(self.queue, target, source)
        else:
            cl.enqueue_copy(self.queue, target, source, byte_count=nbytes)

    def write(self, handle: cl.Buffer, array: Array, offset: int = 0) -> None:
        self.transfers.start_upload(handle, array, offset)
        self.transfers.finish()

    def read(self, array: Array, handle: cl.Buffer, offset: int = 0) -> None:
        self.transfers.start_download(array, handle, offset)
        self.transfers.finish()

    def set_arguments(self, kernel: cl.Kernel, arguments: Sequence[object]) -> None:
        for position, argument in enumerate(arguments):
            # `set_arg` finds out that it has a value by way of exceptions, which takes a hundred times as long.
            if isinstance(argument, bytes):
                kernel._set_arg_buf(position, argument)  # type: ignore[attr-defined]
            elif isinstance(argument, int):
                kernel.set_arg(position, cl.LocalMemory(argument))  # type: ignore[arg-type]
            else:
                kernel.set_arg(position, self._sampler(argument) if isinstance(argument, Sampler) else argument)  # type: ignore[arg-type]

    def _sampler(self, given: Sampler) -> cl.Sampler:
        if given not in self._samplers:
            modes = getattr(cl.addressing_mode, given.addressing.upper()), getattr(cl.filter_mode, given.filter.upper())
            self._samplers[given] = cl.Sampler(self.context, given.normalized, *modes)
        return self._samplers[given]

    def enqueue(self, kernel: cl.Kernel, arguments: Sequence[object], size: NDRange) -> cl.Event:
        try:
            # A kernel does not retain its arguments, so this list holds the sub-buffers until it is enqueued.
            arguments = [
                each.buffer.get_sub_region(each.offset, each.nbytes) if isinstance(each, BufferPart) else each
                for each in arguments
            ]
            self.set_arguments(kernel, arguments)
            return cl.enqueue_nd_range_kernel(self.queue, kernel, *size)
        except cl.MemoryError:
            raise
        except cl.Error as error:
            raise LaunchError(str(error)) from None

    def flush(self) -> None:
        self.queue.flush()

    def finish(self) -> None:
        self.queue.finish()

    def status(self, event: cl.Event) -> int:
        return cast("int", event.get_info(_STATUS))

    def times(self, event: cl.Event) -> tuple[int, int]:
        return cast("tuple[int, int]", (event.get_profiling_info(_START), event.get_profiling_info(_END)))


class PreboundLaunch:
    """A launch on a kernel object of its own, whose arguments stay set. Many launches share one build."""

    def __init__(self, backend: OpenCLBackend, built: cl.Kernel, arguments: Sequence[object], size: NDRange) -> None:
        self.kernel, self._queue, self._size = _new_kernel(built.program, built.function_name), backend.queue, size
        backend.set_arguments(self.kernel, arguments)
        handles = ctypes.c_void_p(self._queue.int_ptr), ctypes.c_void_p(self.kernel.int_ptr)
        whole, local, offset = (each and (ctypes.c_size_t * len(each))(*each) for each in size)
        self._call = (*handles, len(size.global_size), offset, whole, local, 0, None, None)

    def enqueue(self, timed: bool) -> cl.Event | None:
        """PyOpenCL asks for an event at every launch, but raises the right error if the driver refuses one."""
        if timed or _LOADER.clEnqueueNDRangeKernel(*self._call):
            return cl.enqueue_nd_range_kernel(self._queue, self.kernel, *self._size)
        return None
