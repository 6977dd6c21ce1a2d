"""Reads and writes of images. An image's companion has its id and its kind of pixels, and a sampler's its mode."""

from app.checker import syntax
from app.checker.abi import samplers
from app.checker.abi.records import Fault
from app.checker.abi.sites import Access, ShadowAccess, Site
from app.checker.ast import Kind, Node, Uncheckable
from app.checker.instrument import promises, screening
from app.checker.instrument.lvalues import Evaluator
from app.checker.instrument.scope import Scope, block
from schemas.image import IMAGE_AXES

# In the order of an extent's lanes.
_LENGTHS = {
    "width": "get_image_width({})",
    "height": "get_image_height({})",
    "depth": "get_image_depth({})",
    "layers": "(int)get_image_array_size({})",
}


def origin(scope: Scope, node: Node) -> str:
    """Of an image or a sampler, neither of which an expression can compute."""
    scope.uses_images = True
    while node.kind in (Kind.PARENS, Kind.CAST) and node.children[0].type.form == "opaque":
        node = node.children[0]
    if node.variable in scope.companions:
        return scope.companions[node.variable]
    if node.type.is_sampler and (bits := _constant_bits(scope, node)):
        return f"__fp_sampler({bits})"
    raise Uncheckable(f"the image or sampler `{scope.text.of(node)[:60]}`", scope.unit.at(node))


def _constant_bits(scope: Scope, node: Node) -> str | None:
    if node.variable is None:
        return scope.text.of(node.children[0]) if node.kind is Kind.CAST else None
    tokens = scope.unit.tokens
    end = syntax.after_declarator(tokens, node.variable.token)
    equals = next((index for index in range(node.variable.token, end) if tokens[index].text == "="), None)
    return None if equals is None else scope.text.between(equals + 1, end - 1)


def access(evaluator: Evaluator, node: Node) -> str | None:
    """`read_image` or `write_image`; None for an image of a kind that cannot be passed."""
    scope, (image, *rest) = evaluator.scope, node.children
    writes = node.word.startswith("write")
    sampler = rest.pop(0) if rest[0].type.is_sampler else None
    if image.type.image_type not in IMAGE_AXES or len(rest) != 1 + writes:
        return None
    names = [scope.name("w") for _ in rest]
    setup = [
        f"const {each.type.name} {name} = {evaluator.value(each)};" for each, name in zip(rest, names, strict=True)
    ]
    invocation = scope.text.splice(node, zip(rest, names, strict=True))
    site = open_site(scope, node, writes, setup)
    setup.append(f"({scope.keep_values(site, node, rest[:1])}(void)0);")
    lane, place = rest[0].type.lane.name, _place(scope, image, rest[0], names[0], sampler is not None)
    common = f"__fp_c, {site}, {origin(scope, image)}, {extent(scope, image)}, {place}"
    pixels = samplers.PIXELS_BY_SUFFIX[node.word.partition("_image")[2]]
    mode = "0" if sampler is None else f"{origin(scope, sampler)}.size"
    fits = f"(uchar){origin(scope, image)}.size == {pixels}"
    setup.append(f"__fp_require_defined(__fp_c, {site}, {fits}, {mode if lane == 'int' else 0});")
    if writes:
        colour = f"convert_float4({names[1]})" if rest[1].type.dtype == "float16" else names[1]
        return block(*setup, f"if (__fp_writes_pixel({common}, as_uint4({colour}))) {invocation};", "(void)0;")
    allowed = f"{'__fp_samples' if lane == 'float' else '__fp_reads_pixel'}({common}, {mode})"
    value, kind = scope.name("v"), node.type.name
    return block(
        *setup, f"{kind} {value} = ({kind})__fp_c->zero;", f"if ({allowed}) {value} = {invocation};", f"{value};"
    )


def open_site(scope: Scope, node: Node, writes: bool, setup: list[str]) -> int:
    """Numbers an access to the image that is a call's first argument, and adds the checks of what its host promised."""
    image = node.children[0]
    if scope.full and "read_write" in image.type.name:
        scope.give_up_on(node, "races on a read_write image were judged by the barriers for global memory")
    site = scope.table.add_site(Site(scope.unit.at(node), "write" if writes else "read", "global", node.word, 0), node)
    if scope.full:
        scope.table.shadowed[site] = ShadowAccess(Access.WRITE if writes else Access.READ)
    if scope.options.screens:
        setup.append(screening.watch_images(scope, site, writes))
    for parameter, object_id in scope.table.arguments.items():
        faults = promises.forbidding(scope, parameter, "write" if writes else "read")
        faults += [Fault.RESTRICTED] * (writes and any(parameter.name in each for each in scope.options.shared))
        for fault in faults if parameter.type.is_image else ():
            is_it = f"{origin(scope, image)}.id == {object_id} && !__fp_c->waiting"
            setup.append(f"__fp_note_if(__fp_c, {is_it}, {site}, {object_id}, {fault.value}, 0, 1);")
    return site


def extent(scope: Scope, image: Node) -> str:
    axes, handle = IMAGE_AXES[image.type.image_type], scope.text.of(image)
    return f"(int4)({', '.join(query.format(handle) if axis in axes else '1' for axis, query in _LENGTHS.items())})"


def _place(scope: Scope, image: Node, coordinates: Node, name: str, is_sampled: bool) -> str:
    """The coordinates in the lanes of `_LENGTHS`. With a sampler, OpenCL clamps the layer."""
    axes, lane = IMAGE_AXES[image.type.image_type], coordinates.type.lane.name
    given = [f"{name}.{each}" for each in "xyz"] if coordinates.type.form == "vector" else [name]
    by_axis = dict(zip(reversed(axes), given, strict=False))
    if is_sampled and lane == "int" and "layers" in axes:
        by_axis["layers"] = f"clamp({by_axis['layers']}, 0, {_LENGTHS['layers'].format(scope.text.of(image))} - 1)"
    return f"({lane}4)({', '.join(by_axis.get(axis, f'({lane})0') for axis in _LENGTHS)})"
