"""An argument that points into shared virtual memory. It is bounded by its whole allocation."""

from app.capture.devices import Kernel
from app.capture.memory import MemoryObject
from app.capture.opencl import MemoryFlag
from app.capture.programs import Unchecked
from app.checker.abi import padding
from app.checker.ast import Variable
from app.checker.builtins import BUFFER_ALIGNMENT


def offset_of(parameter: Variable, address: int, memory: MemoryObject, kernel: Kernel) -> int:
    """How many bytes into its allocation the argument points. Raises Unchecked."""
    offset, target = address - memory.handle, parameter.type.target
    subject = f"its argument {parameter.name} points to"
    # A launch may run again from a copy of its memory, which would undo what the host has written meanwhile.
    if MemoryFlag.SVM_FINE_GRAIN_BUFFER in memory.flags:
        raise Unchecked(f"{subject} fine-grained SVM, which the host may use while it runs")
    if not all(each.is_whole for each in memory.mappings):
        raise Unchecked(f"{subject} SVM of which a part is mapped, which the host may use while it runs")
    # The checker keeps a pointer in memory in a form of its own.
    if kernel.shares_pointers:
        raise Unchecked(f"{subject} SVM, and it has pointers in memory, which the host may have written or may read")
    if memory.handle % BUFFER_ALIGNMENT:
        raise Unchecked(f"{subject} SVM that is not aligned to {BUFFER_ALIGNMENT} bytes, as a buffer is")
    if target.size and offset % target.size and padding.of_object(target.innermost):
        raise Unchecked(f"{subject} a {target.name}, with padding, that is no whole number of them into its allocation")
    return offset
