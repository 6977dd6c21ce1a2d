"""What every built-in op's request provides."""

from abc import abstractmethod

from pydantic import Field

from schemas.errors import Loc, Problem, spell_loc
from schemas.options import RunOptions
from schemas.reply import Validation
from schemas.tensor import Tensor, TensorSpec

FLOAT_DTYPES = ("float32", "float16")


class OpRequest(RunOptions):
    verify: bool = Field(False, description="Compare with the NumPy reference and report the largest error.")

    @abstractmethod
    def tensors(self) -> dict[Loc, Tensor]:
        """Every input, by its path in the body."""

    @abstractmethod
    def infer(self) -> tuple[dict[str, TensorSpec], list[Problem]]:
        """The outputs, as far as they can be told, and everything wrong with the shapes and dtypes."""

    def judges_values_first(self) -> bool:
        """Whether `inspect_values` can refuse this request, so that a run has to wait for it."""
        return False

    def inspect_values(self) -> Validation:
        """Judges the inputs' values. Called once the shapes are valid and within the limits."""
        return Validation(valid=True)


def require_floats(tensors: dict[Loc, Tensor]) -> list[Problem]:
    return [
        Problem(
            code="invalid_request",
            loc=(*loc, "dtype"),
            message=f"{spell_loc(loc)} is {tensor.dtype}, but this op takes float32 or float16",
        )
        for loc, tensor in tensors.items()
        if tensor.dtype not in FLOAT_DTYPES
    ]
