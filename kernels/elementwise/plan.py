"""The plans of `pow`, `activation`, `add` and `mul`. They have no weights, so their phase `gradient` is empty."""

from kernels.common import maps, post_ops
from kernels.common.epilogue import Epilogue
from kernels.common.sums import total
from kernels.layer import Layer
from schemas.elementwise import Activate, Plus, Pow, Times


def power(body: Pow, layer: Layer) -> None:
    maps.compute(layer, layer["dst"], "pow", "power({x}, exponent)", x=layer["x"], exponent=body.exponent)


def power_backward(body: Pow, layer: Layer, gradient: Layer) -> None:
    g, x, expression = layer["d_dst"], layer["x"], "{g} * slope_of_power({x}, exponent)"
    maps.compute(layer, layer["d_x"], "pow_derivative", expression, g=g, x=x, exponent=body.exponent)


def activate(body: Activate, layer: Layer) -> None:
    epilogue = Epilogue(layer["dst"]).then("{x}", {"x": layer["x"]})
    maps.run(layer, body.function, post_ops.activate(epilogue, "activation", body.function, body.parameters))


def activate_backward(body: Activate, layer: Layer, gradient: Layer) -> None:
    port = "dst" if "x" in layer.lost and post_ops.slope_shows_in_result(body) else "x"
    post_ops.through_activation(layer, layer["d_x"], body, layer["d_dst"], lambda: layer[port])


def add(body: Plus, layer: Layer) -> None:
    maps.add(layer, layer["dst"], layer["a"], layer["b"])


def add_backward(body: Plus, layer: Layer, gradient: Layer) -> None:
    for wanted in filter(None, (layer.get("d_a"), layer.get("d_b"))):
        total(layer, wanted, layer["d_dst"])


def multiply(body: Times, layer: Layer) -> None:
    maps.multiply(layer, layer["dst"], layer["a"], layer["b"])


def multiply_backward(body: Times, layer: Layer, gradient: Layer) -> None:
    for port, other in (("d_a", "b"), ("d_b", "a")):
        if wanted := layer.get(port):
            maps.total_of_product(layer, wanted, layer["d_dst"], layer[other])
