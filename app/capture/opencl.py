"""The numbers of the OpenCL API that a session reads and passes."""

from enum import IntEnum, IntFlag

_CHANNEL_ORDERS = "r a rg ra rgb rgba bgra argb intensity luminance"
_CHANNEL_TYPES = """snorm_int8 snorm_int16 unorm_int8 unorm_int16 unorm_short_565 unorm_short_555 unorm_int_101010
    signed_int8 signed_int16 signed_int32 unsigned_int8 unsigned_int16 unsigned_int32 half_float float"""
_FAILURES = """DEVICE_NOT_FOUND DEVICE_NOT_AVAILABLE COMPILER_NOT_AVAILABLE MEM_OBJECT_ALLOCATION_FAILURE
    OUT_OF_RESOURCES OUT_OF_HOST_MEMORY PROFILING_INFO_NOT_AVAILABLE MEM_COPY_OVERLAP IMAGE_FORMAT_MISMATCH
    IMAGE_FORMAT_NOT_SUPPORTED BUILD_PROGRAM_FAILURE MAP_FAILURE MISALIGNED_SUB_BUFFER_OFFSET
    EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST"""
_INVALID = """VALUE DEVICE_TYPE PLATFORM DEVICE CONTEXT QUEUE_PROPERTIES COMMAND_QUEUE HOST_PTR MEM_OBJECT
    IMAGE_FORMAT_DESCRIPTOR IMAGE_SIZE SAMPLER BINARY BUILD_OPTIONS PROGRAM PROGRAM_EXECUTABLE KERNEL_NAME
    KERNEL_DEFINITION KERNEL ARG_INDEX ARG_VALUE ARG_SIZE KERNEL_ARGS WORK_DIMENSION WORK_GROUP_SIZE WORK_ITEM_SIZE
    GLOBAL_OFFSET EVENT_WAIT_LIST EVENT OPERATION GL_OBJECT BUFFER_SIZE MIP_LEVEL GLOBAL_WORK_SIZE"""

CHANNEL_ORDERS = dict(enumerate(_CHANNEL_ORDERS.split(), 0x10B0))
CHANNEL_TYPES = dict(enumerate(_CHANNEL_TYPES.split(), 0x10D0))
ADDRESSING_MODES = dict(enumerate(("none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"), 0x1130))
FILTER_MODES = dict(enumerate(("nearest", "linear"), 0x1140))
_ERRORS = {
    **{-number: f"CL_{name}" for number, name in enumerate(_FAILURES.split(), 1)},
    **{-number: f"CL_INVALID_{name}" for number, name in enumerate(_INVALID.split(), 30)},
}

PLATFORM_VERSION, PLATFORM_NAME = 0x0901, 0x0902
QUEUE_PROFILING = 2
PROGRAM_BUILD_LOG = 0x1183
KERNEL_WORK_GROUP_SIZE, KERNEL_COMPILE_WORK_GROUP_SIZE, KERNEL_SUB_GROUP_SIZE = 0x11B0, 0x11B1, 0x2033
EVENT_STATUS = 0x11D3
PROFILING_START, PROFILING_END = 0x1282, 0x1283


class DeviceInfo(IntEnum):
    """The names that clGetDeviceInfo takes."""

    TYPE = 0x1000
    MAX_COMPUTE_UNITS = 0x1002
    MAX_WORK_GROUP_SIZE = 0x1004
    MAX_WORK_ITEM_SIZES = 0x1005
    ADDRESS_BITS = 0x100D
    MAX_READ_IMAGE_ARGS = 0x100E
    MAX_WRITE_IMAGE_ARGS = 0x100F
    MAX_MEM_ALLOC_SIZE = 0x1010
    IMAGE_SUPPORT = 0x1016
    MAX_PARAMETER_SIZE = 0x1017
    MAX_SAMPLERS = 0x1018
    GLOBAL_MEM_SIZE = 0x101F
    MAX_CONSTANT_BUFFER_SIZE = 0x1020
    MAX_CONSTANT_ARGS = 0x1021
    LOCAL_MEM_SIZE = 0x1023
    NAME = 0x102B
    DRIVER_VERSION = 0x102D
    VERSION = 0x102F
    EXTENSIONS = 0x1030
    PLATFORM = 0x1031
    NON_UNIFORM_WORK_GROUP_SUPPORT = 0x1065
    SUB_GROUP_SIZES_INTEL = 0x4108


class MemoryType(IntEnum):
    """The types of memory that a checked kernel can be given. An image's is the name of its type in OpenCL C."""

    # The library's own number.
    SVM = 1
    BUFFER = 0x10F0
    IMAGE2D = 0x10F1
    IMAGE3D = 0x10F2
    IMAGE2D_ARRAY = 0x10F3
    IMAGE1D = 0x10F4
    IMAGE1D_ARRAY = 0x10F5
    IMAGE1D_BUFFER = 0x10F6


class MemoryFlag(IntFlag):
    """`cl_mem_flags`."""

    READ_WRITE = 1
    WRITE_ONLY = 2
    READ_ONLY = 4
    USE_HOST_PTR = 8
    COPY_HOST_PTR = 32
    HOST_WRITE_ONLY = 128
    HOST_READ_ONLY = 256
    HOST_NO_ACCESS = 512
    SVM_FINE_GRAIN_BUFFER = 1024


class MapFlag(IntFlag):
    """`cl_map_flags`."""

    READ = 1
    WRITE = 2
    WRITE_INVALIDATE_REGION = 4


def error_name(code: int) -> str:
    return _ERRORS.get(code, f"the error {code}")
