"""What every built-in op's body provides, whether it is a request of its own or a node of a graph."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from pydantic import Field

from schemas import post_ops
from schemas.base import Strict
from schemas.errors import Loc, Problem, spell_loc
from schemas.options import OpOptions
from schemas.reply import Validation
from schemas.tensor import Tensor, TensorSpec, spell_shape

FLOAT_DTYPES = ("float32", "float16")
# The outputs, as far as they can be told, and everything wrong with the shapes and dtypes.
Inference = tuple[dict[str, TensorSpec], list[Problem]]


class OpBody(Strict):
    """The base of an op's inputs and attributes, with its shape inference."""

    def tensors(self) -> dict[Loc, Tensor]:
        """Every input, by its path in the body."""
        own: dict[Loc, Tensor] = {(name,): value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return own | post_ops.arguments(getattr(self, "post_ops", ()))

    @abstractmethod
    def infer(self) -> Inference: ...

    def judges_values_first(self) -> bool:
        """Whether `inspect_values` can refuse this request, so that a run has to wait for it."""
        return False

    def inspect_values(self) -> Validation:
        """Judges the inputs' values. Called once the shapes are valid and within the limits."""
        return Validation(valid=True)

    def steps_to_inspect(self) -> int:
        """The elements that `inspect_values` walks."""
        return 0

    def steps_to_verify(self, specs: Sequence[TensorSpec]) -> int:
        """About how many elements the reference walks. `specs` are those of the inputs, and then of the results."""
        return sum(spec.size for spec in specs)

    def bytes_to_verify(self, results: Sequence[TensorSpec]) -> int:
        """The most memory that the reference takes: copies of its inputs, and its steps' results, in float64."""
        inputs = sum(tensor.spec.size for tensor in self.tensors().values())
        return 16 * inputs + 40 * sum(spec.size for spec in results)


class OpRequest(OpOptions, OpBody):
    """An op's body as a request of its own, with the options of a run."""

    verify: bool = Field(False, description="Compare with the NumPy reference and report the largest error.")


def port(loc: Loc) -> str:
    """The name by which an op's plan knows the input at this path."""
    return post_ops.port(int(loc[1])) if loc[0] == "post_ops" else str(loc[0])


def invalid(message: str, *loc: str | int) -> Problem:
    return Problem(code="invalid_request", loc=loc, message=message)


def mismatch(message: str, *loc: str | int) -> Problem:
    return Problem(code="shape_mismatch", loc=loc, message=message)


def require_floats(tensors: Mapping[Loc, Tensor]) -> list[Problem]:
    return [
        invalid(f"{spell_loc(loc)} is {tensor.dtype}, but this op takes float32 or float16", *loc, "dtype")
        for loc, tensor in tensors.items()
        if tensor.dtype not in FLOAT_DTYPES
    ]


def require_one_dtype(name: str, tensor: Tensor, other_name: str, other: Tensor) -> list[Problem]:
    message = f"{name} is {tensor.dtype} but {other_name} is {other.dtype}; give both the same dtype"
    return [] if tensor.dtype == other.dtype else [invalid(message, name, "dtype")]


def require_axes(name: str, tensor: Tensor, axes: Sequence[str]) -> list[Problem]:
    message = f"{name} has shape {spell_shape(tensor.dims)}, but needs {len(axes)} axes: [{','.join(axes)}]"
    return [] if len(tensor.dims) == len(axes) else [mismatch(message, name)]


def require_axis(axis: int, dims: Sequence[int], *loc: str | int) -> list[Problem]:
    """Checks that the input `x` has that axis."""
    legal = f"whose axes are {-len(dims)} to {len(dims) - 1}" if dims else "which has no axes"
    message = f"{spell_loc(loc)} is {axis}, but x has shape {spell_shape(dims)}, {legal}"
    return [] if -len(dims) <= axis < len(dims) else [invalid(message, *loc)]
