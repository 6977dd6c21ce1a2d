"""The findings of calls that the driver refused, each with its likely cause."""

from collections.abc import Sequence

from app.capture.contents import Box
from app.capture.memory import MemoryObject
from app.capture.opencl import MemoryFlag, error_name
from app.checker.report.words import plural
from schemas.diagnostics import Finding
from schemas.signature import Parameter

_CAUSES = {
    "CL_MEM_OBJECT_ALLOCATION_FAILURE": "the device has too little memory",
    "CL_OUT_OF_RESOURCES": "the kernel needs more registers or local memory than a group of this size can have, "
    "or an earlier command has crashed",
    "CL_MEM_COPY_OVERLAP": "its source and its destination overlap",
    "CL_IMAGE_FORMAT_MISMATCH": "the two images have different formats",
    "CL_MISALIGNED_SUB_BUFFER_OFFSET": "a sub-buffer's origin is no multiple of CL_DEVICE_MEM_BASE_ADDR_ALIGN",
    "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST": "a command that it waits for has failed",
    "CL_INVALID_VALUE": "a pointer is null, or a size, a pitch or a region does not fit",
    "CL_INVALID_CONTEXT": "its queue, kernel, memory and events are not all of one context",
    "CL_INVALID_COMMAND_QUEUE": "its queue is null or has been released, or an earlier command has crashed",
    "CL_INVALID_MEM_OBJECT": "a memory object is null, has been released, or is of another kind",
    "CL_INVALID_SAMPLER": "the value is no sampler",
    "CL_INVALID_PROGRAM_EXECUTABLE": "the program has not been built for this queue's device",
    "CL_INVALID_KERNEL": "the kernel is null or has been released",
    "CL_INVALID_ARG_INDEX": "the kernel has fewer parameters",
    "CL_INVALID_ARG_VALUE": "local memory takes a null value, and a scalar must not have one",
    "CL_INVALID_ARG_SIZE": "the size is not that of the parameter's type",
    "CL_INVALID_KERNEL_ARGS": "an argument has not been set",
    "CL_INVALID_WORK_DIMENSION": "a range has 1, 2 or 3 dimensions",
    "CL_INVALID_WORK_GROUP_SIZE": "the local size is too large for this kernel, or does not divide the global size",
    "CL_INVALID_WORK_ITEM_SIZE": "the local size is too large along one axis",
    "CL_INVALID_GLOBAL_WORK_SIZE": "the global size is null, has a 0, or is too large",
    "CL_INVALID_EVENT_WAIT_LIST": "the number of events does not match the list, or one has been released",
}
_HOST_LIMITS = MemoryFlag.HOST_WRITE_ONLY | MemoryFlag.HOST_READ_ONLY | MemoryFlag.HOST_NO_ACCESS


def refusal(call: str, code: int, cause: str | None, kernel: str | None = None) -> Finding:
    """With no `cause`, it has the usual one for its code."""
    cause = cause or _CAUSES.get(error_name(code))
    message = f"{call} failed with {error_name(code)}" + (f": {cause}" if cause else "")
    return Finding(kind="api_error", severity="warning", kernel=kernel, count=1, message=message)


def of_transfer(function: str, code: int, parts: Sequence[tuple[MemoryObject, Box]]) -> Finding:
    causes = (_why_refused(error_name(code), memory, box) for memory, box in parts)
    return refusal(function, code, next(filter(None, causes), None))


def _why_refused(error: str, memory: MemoryObject, box: Box) -> str | None:
    if error == "CL_INVALID_OPERATION" and (limit := memory.flags & _HOST_LIMITS):
        return f"the memory was created with CL_MEM_{limit.name}"
    if error != "CL_INVALID_VALUE":
        return None
    if not box.size:
        return "its size is 0"
    if memory.extent:
        return f"its region may reach outside the image, which is {' x '.join(map(str, memory.extent))}"
    if box.end > memory.size:
        return f"it reaches from byte {box.start} to {box.end - 1}, but the buffer has {plural(memory.size, 'byte')}"
    return None


def of_argument(
    kernel: str, parameters: Sequence[Parameter] | None, index: int, size: int, is_null: bool, code: int
) -> Finding:
    """`parameters` is None if the kernel's source is not known."""
    call, cause = f"clSetKernelArg for argument {index} of {kernel or 'a kernel'}", None
    if parameters is not None and index >= len(parameters):
        cause = f"it has {plural(len(parameters), 'parameter')}, which are counted from 0"
    elif parameters is not None:
        parameter, given = parameters[index], f"{plural(size, 'byte')}{' and a null value' * is_null}"
        wanted = {
            "local": "a size and a null value",
            "buffer": "a cl_mem",
            "image": "the cl_mem of an image",
            "sampler": "a cl_sampler",
        }.get(parameter.kind, f"a value of {plural(parameter.size, 'byte')}")
        cause = f"{parameter.name} ({parameter.type}) takes {wanted}, and was given {given}"
    return refusal(call, code, cause, kernel or None)
