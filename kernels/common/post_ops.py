"""Post-ops: fused into an epilogue going forward, and taken one at a time going backward."""

from collections.abc import Callable, Sequence

from kernels.common import maps
from kernels.common.epilogue import Epilogue
from kernels.common.sums import total
from kernels.layer import Layer
from schemas.plan import Buffer
from schemas.post_ops import RELUS, Activation, ActivationFunction, Add, Mul, PostOp, Prelu, port

_SHORT = (*RELUS, "identity", "leaky_relu", "abs", "square", "linear", "gelu")


def activate(epilogue: Epilogue, name: str, function: str, parameters: tuple[float, float]) -> Epilogue:
    a, b = f"{name}_a", f"{name}_b"
    operands = dict(zip((a, b), parameters, strict=True))
    return epilogue.then(f"activate_{function}(r, {a}, {b})", operands, is_long=function not in _SHORT)


def apply(epilogue: Epilogue, step: PostOp, name: str, arg: Buffer | None) -> Epilogue:
    if isinstance(step, Activation):
        return activate(epilogue, name, step.function, step.parameters)
    assert arg is not None
    operands = f"{{{name}}}, r" if step.prev_dst_pos else f"r, {{{name}}}"
    return epilogue.then(f"combine_{step.op}({operands})", {name: arg})


def fuse(epilogue: Epilogue, layer: Layer, post_ops: Sequence[PostOp]) -> Epilogue:
    for position, step in enumerate(post_ops):
        apply(epilogue, step, port(position), layer.get(port(position)))
    return epilogue


def slope_shows_in_result(step: ActivationFunction) -> bool:
    """Whether the slope at f(x) is that at x."""
    return step.function in RELUS or (step.function == "leaky_relu" and step.parameters[0] >= 0)


def through_activation(
    layer: Layer, dst: Buffer, step: ActivationFunction, g: Buffer, x: Callable[[], Buffer]
) -> Buffer:
    """`x` is asked for only if the slope depends on it."""
    a, b = step.parameters
    at = g if step.function in ("identity", "linear") else x()
    expression = f"{{g}} * slope_{step.function}({{x}}, a, b)"
    return maps.compute(layer, dst, f"{step.function}_derivative", expression, g=g, x=at, a=a, b=b)


class Unfused:
    """A layer's post-ops, taken one at a time for its phase `derivative`.

    The forward pass keeps no running result. Where one is needed, `recompute` writes the first into a new buffer.
    """

    def __init__(self, layer: Layer, post_ops: Sequence[PostOp], recompute: Callable[[Buffer], None]) -> None:
        self._layer, self._steps, self._recompute = layer, post_ops, recompute
        self._results: dict[int, Buffer] = {}

    def backward(self, wanted: bool) -> Buffer:
        """Writes the arguments' gradients, and if it is `wanted`, gives that of the result before any post-op."""
        layer, g = self._layer, self._layer["d_dst"]
        for position in reversed(range(len(self._steps))):
            if d_arg := layer.get(f"d_{port(position)}"):
                self._by_argument(position, d_arg, g)
            if wanted or any(layer.get(f"d_{port(earlier)}") for earlier in range(position)):
                g = self._by_result(position, g)
        return g

    def _scratch(self, name: str) -> Buffer:
        return self._layer.scratch(name, self._layer["dst"].shape)

    def _before(self, position: int) -> Buffer:
        if position not in self._results:
            result = self._results[position] = self._scratch(f"before_{port(position)}")
            if position:
                epilogue = Epilogue(result).then("{x}", {"x": self._before(position - 1)})
                arg = self._layer.get(port(position - 1))
                maps.run(self._layer, "post_op", apply(epilogue, self._steps[position - 1], "arg", arg))
            else:
                self._recompute(result)
        return self._results[position]

    def _by_argument(self, position: int, d_arg: Buffer, g: Buffer) -> None:
        step = self._steps[position]
        if isinstance(step, Mul):
            maps.total_of_product(self._layer, d_arg, g, self._before(position))
        else:
            total(
                self._layer, d_arg, self._prelu(position, g, step.prev_dst_pos == 1) if isinstance(step, Prelu) else g
            )

    def _by_result(self, position: int, g: Buffer) -> Buffer:
        layer, step = self._layer, self._steps[position]
        if isinstance(step, Add):
            return g
        if isinstance(step, Prelu):
            return self._prelu(position, g, step.prev_dst_pos == 0)
        earlier = self._scratch(f"d_before_{port(position)}")
        if isinstance(step, Mul):
            return maps.multiply(layer, earlier, g, layer[port(position)])
        shows = position == len(self._steps) - 1 and slope_shows_in_result(step) and "dst" not in layer.lost
        return through_activation(layer, earlier, step, g, lambda: layer["dst"] if shows else self._before(position))

    def _prelu(self, position: int, g: Buffer, by_left: bool) -> Buffer:
        layer, step, dst = self._layer, self._steps[position], self._scratch(f"d_{port(position)}")
        assert isinstance(step, Prelu)
        arg = layer[port(position)]
        left = arg if step.prev_dst_pos else self._before(position)
        if not by_left:
            return maps.compute(layer, dst, "prelu_by_right", "{g} * prelu_by_right({left})", g=g, left=left)
        right = self._before(position) if step.prev_dst_pos else arg
        expression = "{g} * prelu_by_left({left}, {right})"
        return maps.compute(layer, dst, "prelu_by_left", expression, g=g, left=left, right=right)
