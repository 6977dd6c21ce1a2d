"""The checker's `Backend` on a device of the user's program. Each command is a call that the C library makes there."""

import contextlib
import struct
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from app.capture import opencl
from app.capture.memory import MemoryObject
from app.capture.opencl import DeviceInfo
from app.capture.wire import WORD_BYTES, Argument, Connection, DriverError, Output, signed, words
from app.checker import quirks
from app.checker.launch.backend import LIBRARY_PREFIX, BufferPart, BuildError, DeviceDescription, LaunchError
from schemas.image import Sampler
from schemas.plan import DeviceTraits, NDRange
from schemas.reply import DeviceType
from schemas.values import Array

_TYPES: dict[int, DeviceType] = {4: "gpu", 2: "cpu", 8: "accelerator"}
_LOG_BYTES = 2**20
# Sizes up to this are rounded up to a power of two, so that a released buffer fits again.
_SMALL_BYTES = 2**20
_MOST_SPARE_BYTES = 2**27
_NO_EVENTS = (0, 0, 0)


@dataclass(frozen=True, eq=False)
class OwnBuffer:
    """A buffer that the session has made in the program's context."""

    handle: int
    size: int


@dataclass(frozen=True, eq=False)
class RemoteKernel:
    """A kernel that the session has built in the program's context."""

    handle: int
    required_local_size: tuple[int, ...]
    is_library: bool


def _text(raw: bytes) -> str:
    return raw.rstrip(b"\0").decode(errors="replace")


def event_times(connection: Connection, event: int) -> tuple[int, int]:
    """When a command started and ended, in nanoseconds."""
    start, end = (
        int.from_bytes(connection.info("clGetEventProfilingInfo", event, name, room=WORD_BYTES), "little")
        for name in (opencl.PROFILING_START, opencl.PROFILING_END)
    )
    return start, end


class RemoteBackend:
    """One device in one of the program's contexts, with a queue of the session's own for transfers."""

    def __init__(self, connection: Connection, context: int, device: int, environment: Mapping[str, str]) -> None:
        self._connection, self._context, self._device = connection, context, device
        platform = self._number(DeviceInfo.PLATFORM)
        self.platform = _text(connection.info("clGetPlatformInfo", platform, opencl.PLATFORM_NAME))
        self.name, self.version, self.driver_version = (
            _text(self._info(name)) for name in (DeviceInfo.NAME, DeviceInfo.VERSION, DeviceInfo.DRIVER_VERSION)
        )
        platform_version = _text(connection.info("clGetPlatformInfo", platform, opencl.PLATFORM_VERSION))
        self.device = self._describe(platform_version, environment)
        self.queue = connection.create("clCreateCommandQueue", context, device, opencl.QUEUE_PROFILING)
        # The program's own, by what they do.
        self.samplers: dict[Sampler, int] = {}
        self._launch_queue: int | None = None
        # Of the kernels that have been enqueued for the present launch.
        self._events: list[int] = []
        # Where among them the latest is that ran the program's kernel.
        self._latest_pass = 0
        self._is_running = False
        self._buffers: set[OwnBuffer] = set()
        self._spare: dict[int, list[OwnBuffer]] = defaultdict(list)
        self._spare_bytes = 0
        self._kernels: set[int] = set()
        self._unused_kernels: list[int] = []

    def _info(self, name: DeviceInfo) -> bytes:
        return self._connection.info("clGetDeviceInfo", self._device, name)

    def _number(self, name: DeviceInfo) -> int:
        return int.from_bytes(self._info(name), "little")

    def _sizes(self, name: DeviceInfo) -> tuple[int, ...]:
        with contextlib.suppress(DriverError):
            return tuple(memoryview(self._info(name)).cast("Q"))
        return ()

    def _has_non_uniform_groups(self) -> bool:
        """OpenCL 2.x requires them, and only from 3.0 on can a device be asked."""
        with contextlib.suppress(DriverError):
            return self.version.startswith("OpenCL 2.") or bool(self._number(DeviceInfo.NON_UNIFORM_WORK_GROUP_SUPPORT))
        return False

    def _describe(self, platform_version: str, environment: Mapping[str, str]) -> DeviceDescription:
        extensions, bits = tuple(_text(self._info(DeviceInfo.EXTENSIONS)).split()), self._number(DeviceInfo.TYPE)
        traits = DeviceTraits(
            type=next((name for bit, name in _TYPES.items() if bits & bit), "other"),
            compute_units=self._number(DeviceInfo.MAX_COMPUTE_UNITS),
            max_work_group_size=self._number(DeviceInfo.MAX_WORK_GROUP_SIZE),
            max_work_item_sizes=self._sizes(DeviceInfo.MAX_WORK_ITEM_SIZES),
            local_memory_bytes=self._number(DeviceInfo.LOCAL_MEM_SIZE),
            global_memory_bytes=self._number(DeviceInfo.GLOBAL_MEM_SIZE),
            max_buffer_bytes=self._number(DeviceInfo.MAX_MEM_ALLOC_SIZE),
            max_constant_bytes=self._number(DeviceInfo.MAX_CONSTANT_BUFFER_SIZE),
            address_bits=self._number(DeviceInfo.ADDRESS_BITS),
            max_parameter_bytes=self._number(DeviceInfo.MAX_PARAMETER_SIZE),
            max_constant_arguments=self._number(DeviceInfo.MAX_CONSTANT_ARGS),
            max_read_images=self._number(DeviceInfo.MAX_READ_IMAGE_ARGS),
            max_write_images=self._number(DeviceInfo.MAX_WRITE_IMAGE_ARGS),
            max_samplers=self._number(DeviceInfo.MAX_SAMPLERS),
            non_uniform_groups=self._has_non_uniform_groups(),
        )
        may_choose = "cl_intel_required_subgroup_size" in extensions
        return DeviceDescription(
            identity=repr((self.name, self.version, self.driver_version)),
            traits=traits,
            extensions=extensions,
            quirks=quirks.of_driver(platform_version, extensions),
            has_images=bool(self._number(DeviceInfo.IMAGE_SUPPORT)),
            sub_group_sizes=self._sizes(DeviceInfo.SUB_GROUP_SIZES_INTEL) if may_choose else (),
            environment=environment,
        )

    def sub_group_size(self, kernel: int, local_size: Sequence[int]) -> int | None:
        """That of one of the program's own kernels, where a checked kernel can be made to have the same."""
        if "cl_intel_required_subgroup_size" not in self.device.extensions:
            return None
        query = (kernel, self._device, opencl.KERNEL_SUB_GROUP_SIZE, WORD_BYTES * len(local_size), words(*local_size))
        return int.from_bytes(self._connection.info("clGetKernelSubGroupInfo", *query, room=WORD_BYTES), "little")

    def build(self, text: str, kernel: str, flags: Sequence[str]) -> RemoteKernel:
        connection = self._connection
        while self._unused_kernels:
            self._kernels.remove(unused := self._unused_kernels.pop())
            connection.defer("clReleaseKernel", unused)
        program = connection.create("clCreateProgramWithSource", self._context, 1, text, 0)
        try:
            connection.require("clBuildProgram", program, 1, words(self._device), f"{' '.join(flags)}\0".encode(), 0, 0)
            handle = connection.create("clCreateKernel", program, f"{kernel}\0".encode())
        except DriverError as error:
            subject = (program, self._device, opencl.PROGRAM_BUILD_LOG)
            log = _text(connection.info("clGetProgramBuildInfo", *subject, room=_LOG_BYTES))
            raise BuildError(log.strip() or str(error)) from None
        finally:
            connection.defer("clReleaseProgram", program)
        size = connection.info("clGetKernelWorkGroupInfo", handle, self._device, opencl.KERNEL_COMPILE_WORK_GROUP_SIZE)
        built = RemoteKernel(handle, struct.unpack("3Q", size), kernel.startswith(LIBRARY_PREFIX))
        self._kernels.add(handle)
        weakref.finalize(built, self._unused_kernels.append, handle)
        return built

    def required_local_size(self, kernel: RemoteKernel) -> tuple[int, ...]:
        return kernel.required_local_size

    def largest_group(self, kernel: RemoteKernel) -> int:
        subject = (kernel.handle, self._device, opencl.KERNEL_WORK_GROUP_SIZE)
        return int.from_bytes(self._connection.info("clGetKernelWorkGroupInfo", *subject, room=WORD_BYTES), "little")

    def allocate(self, nbytes: int) -> OwnBuffer:
        size = nbytes if nbytes > _SMALL_BYTES else 1 << (max(nbytes, WORD_BYTES) - 1).bit_length()
        if self._spare.get(size):
            self._spare_bytes -= size
            return self._spare[size].pop()
        handle = self._connection.create("clCreateBuffer", self._context, opencl.MemoryFlag.READ_WRITE, size, 0)
        self._buffers.add(buffer := OwnBuffer(handle, size))
        return buffer

    def release(self, handle: OwnBuffer) -> None:
        self._spare[handle.size].append(handle)
        self._spare_bytes += handle.size
        if self._spare_bytes > _MOST_SPARE_BYTES:
            for buffer in (each for spare in self._spare.values() for each in spare):
                self._buffers.remove(buffer)
                self._connection.defer("clReleaseMemObject", buffer.handle)
            self._spare.clear()
            self._spare_bytes = 0

    def _transfer(self, function: str, *arguments: Argument) -> None:
        """Kernels may be on another queue than transfers, so each waits for the other."""
        self._await_kernel()
        self._connection.defer(function, self.queue, *arguments, *_NO_EVENTS)

    def _await_kernel(self) -> None:
        if self._is_running:
            # A failure shows in the event's status.
            self._connection.call("clWaitForEvents", 1, words(self._events[-1]))
            self._is_running = False

    def clear(self, handle: OwnBuffer, nbytes: int) -> None:
        pattern = bytes(min(nbytes & -nbytes, WORD_BYTES))
        self._transfer("clEnqueueFillBuffer", handle.handle, pattern, len(pattern), 0, nbytes)

    def copy(self, target: OwnBuffer | MemoryObject, source: OwnBuffer | MemoryObject, nbytes: int) -> None:
        origin = words(0, 0, 0)
        if isinstance(source, MemoryObject) and source.extent:
            self._transfer("clEnqueueCopyImageToBuffer", source.handle, target.handle, origin, words(*source.extent), 0)
        elif isinstance(target, MemoryObject) and target.extent:
            self._transfer("clEnqueueCopyBufferToImage", source.handle, target.handle, 0, origin, words(*target.extent))
        else:
            with self._as_buffer(source) as read, self._as_buffer(target) as written:
                self._transfer("clEnqueueCopyBuffer", read, written, 0, 0, nbytes)
        if isinstance(target, MemoryObject):
            self._connection.defer("clFinish", self.queue)
            self._connection.has_run = False

    @contextlib.contextmanager
    def _as_buffer(self, memory: OwnBuffer | MemoryObject) -> Iterator[int]:
        """A buffer that has an SVM allocation as its host memory is that same memory."""
        if not (isinstance(memory, MemoryObject) and memory.is_svm):
            yield memory.handle
            return
        flags = memory.flags | opencl.MemoryFlag.USE_HOST_PTR
        handle = self._connection.create("clCreateBuffer", self._context, flags, memory.size, memory.handle)
        try:
            yield handle
        finally:
            self._connection.defer("clFinish", self.queue)
            self._connection.defer("clReleaseMemObject", handle)

    def write(self, handle: OwnBuffer, array: Array, offset: int = 0) -> None:
        if array.nbytes:
            self._transfer("clEnqueueWriteBuffer", handle.handle, True, offset, array.nbytes, array.tobytes())

    def read(self, array: Array, handle: OwnBuffer, offset: int = 0) -> None:
        if array.nbytes:
            self._await_kernel()
            place = (self.queue, handle.handle, True, offset, array.nbytes)
            (raw,) = self._connection.require("clEnqueueReadBuffer", *place, Output(array.nbytes), *_NO_EVENTS)
            array[...] = np.frombuffer(raw, array.dtype).reshape(array.shape)

    def enqueue(self, kernel: RemoteKernel, arguments: Sequence[object], size: NDRange) -> int:
        connection = self._connection
        self.finish()
        for position, argument in enumerate(arguments):
            memory, inside = (argument.buffer, argument.offset) if isinstance(argument, BufferPart) else (argument, 0)
            if isinstance(memory, MemoryObject) and memory.is_svm:
                connection.defer("clSetKernelArgSVMPointer", kernel.handle, position, memory.handle + inside)
            else:
                connection.defer("clSetKernelArg", kernel.handle, position, *self._value(argument))
        whole, local, offset = (words(*each) if each else 0 for each in size)
        launch = (self._launch_queue or self.queue, kernel.handle, len(size.global_size), offset, whole, local)
        try:
            connection.flush()
            connection.has_run = self._launch_queue is not None
            (event,) = connection.require("clEnqueueNDRangeKernel", *launch, 0, 0, Output(WORD_BYTES))
        except DriverError as error:
            connection.has_run = False
            raise LaunchError(str(error)) from None
        if not kernel.is_library:
            self._latest_pass = len(self._events)
        self._events.append(int.from_bytes(event, "little"))
        self._is_running = True
        return self._events[-1]

    def _value(self, argument: object) -> tuple[int, Argument]:
        """The size and the value that clSetKernelArg takes."""
        if isinstance(argument, bytes):
            return len(argument), argument
        if isinstance(argument, int):
            return argument, 0
        if isinstance(argument, Sampler):
            return WORD_BYTES, words(self.samplers[argument])
        return WORD_BYTES, words(argument.handle) if isinstance(argument, OwnBuffer | MemoryObject) else 0

    def flush(self) -> None:
        self._connection.require("clFlush", self._launch_queue or self.queue)

    def finish(self) -> None:
        self._await_kernel()
        self._connection.require("clFinish", self.queue)

    def status(self, event: int) -> int:
        status = self._connection.info("clGetEventInfo", event, opencl.EVENT_STATUS, room=4)
        return signed(int.from_bytes(status, "little"))

    def times(self, event: int) -> tuple[int, int]:
        return event_times(self._connection, event)

    @contextlib.contextmanager
    def launching_on(self, queue: int) -> Iterator[None]:
        """Puts kernels on one of the program's queues, so that the last one's event is as the program expects."""
        self._launch_queue = queue
        try:
            yield
        finally:
            self._launch_queue = None

    def take_event(self) -> int:
        """The latest pass's event, which is then the program's to release."""
        return self._events.pop(self._latest_pass)

    def release_events(self) -> None:
        self._is_running = False
        while self._events:
            self._connection.defer("clReleaseEvent", self._events.pop())

    def close(self) -> None:
        for kernel in self._kernels:
            self._connection.defer("clReleaseKernel", kernel)
        for buffer in self._buffers:
            self._connection.defer("clReleaseMemObject", buffer.handle)
        self._connection.defer("clReleaseCommandQueue", self.queue)
