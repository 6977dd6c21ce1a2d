"""The steps that a kernel's results take on their way to dst, as a generated header and its arguments.

`steps.h` defines EPILOGUE_PARAMETERS, EPILOGUE_ARGUMENTS and APPLY_STEPS, for `epilogue.cl`. Only the ops' own text
and names from the schemas' enumerations go into it. Numbers are arguments, so a new value needs no new build.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kernels import sources
from kernels.common.indices import AxisRun, IndexMath, runs
from kernels.layer import Given, Layer
from schemas.broadcast import aligned
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.values import C_NAMES

# `storage.cl` has the floats and uint8, and `codes.cl` the rest.
_CODES = ("int8", "uint8", "int16", "uint16", "int32")
STORAGE = {dtype: name for dtype, name in C_NAMES.items() if dtype in (*FLOAT_DTYPES, *_CODES)}
_BY_LAYOUT = ("NEIGHBOURS", "REPEATED", "SCATTERED")
_MOST_SHORT_STEPS = 6


@dataclass(frozen=True)
class Kernel:
    """A kernel that takes an epilogue: it stores its results with `finish`."""

    path: str
    name: str
    macros: Mapping[str, object]
    indices: IndexMath
    given: Mapping[str, Given]
    items: int
    # Whether each four results that it finishes are all inside dst, and start at a multiple of 4.
    whole: bool
    # The axis of dst whose index it passes as `channel`.
    channel_axis: int | None = None
    group: int | None = None


@dataclass
class Epilogue:
    """The element-wise steps that are fused into a kernel before it stores to `dst`."""

    dst: Buffer
    # Whether it has `codes.cl`, and whether the results that it is given are the exact sums of codes, as ints.
    with_codes: bool = False
    exact_sums: bool = False
    _expressions: list[str] = field(default_factory=list)
    _operands: dict[str, Buffer | float] = field(default_factory=dict)
    _has_long_step: bool = False

    def then(self, expression: str, operands: Mapping[str, Buffer | float], is_long: bool = False) -> "Epilogue":
        """Sets the float4 `r`. `{name}` stands for an operand: a number, or a buffer that broadcasts to dst."""
        self._expressions.append(expression)
        self._operands |= operands
        self._has_long_step |= is_long
        return self

    def into(self, dst: Buffer) -> "Epilogue":
        """A copy with the same steps so far, and another dst."""
        return replace(self, dst=dst, _expressions=[*self._expressions], _operands={**self._operands})

    @property
    def is_short(self) -> bool:
        """Whether its code is worth repeating for each block of a tile."""
        return len(self._expressions) <= _MOST_SHORT_STEPS and not self._has_long_step

    @property
    def has_loads(self) -> bool:
        return any(isinstance(each, Buffer) for each in self._operands.values())

    def launch(self, layer: Layer, kernel: Kernel) -> None:
        if not self.dst.size:
            return
        aliased = any(isinstance(each, Buffer) and each.name == self.dst.name for each in self._operands.values())
        pointer = "*" if aliased else "*restrict"
        parameters = {"dst": f"global DST_T {pointer}"}
        spelled: dict[str, str] = {}
        rows: list[list[AxisRun]] = []
        for name, operand in self._operands.items():
            if not isinstance(operand, Buffer):
                parameters[name], spelled[name] = "const float", name
                continue
            storage, found = STORAGE[operand.dtype], runs(operand.shape, self.dst.shape)
            form = self._form(operand, found, kernel)
            parameters[name] = f"const global {storage} {pointer}"
            spelled[name] = f"OPERAND({form}, {storage}, {name}, {len(rows)})"
            rows += [found] * (form in _BY_LAYOUT)
        given = {**kernel.given, **self._operands}
        if rows:
            parameters["layout"] = "const global index_t *restrict"
            given["layout"] = layer.constant("layout", kernel.indices.layout(rows))
        header = (
            f"#define EPILOGUE_PARAMETERS {', '.join(f'{kind} {name}' for name, kind in parameters.items())}\n"
            f"#define EPILOGUE_ARGUMENTS {', '.join(parameters)}\n"
            f"#define APPLY_STEPS {' '.join(f'r = {each.format_map(spelled)};' for each in self._expressions)}\n"
        )
        macros = {**kernel.macros, **kernel.indices.macros, "DST_T": STORAGE[self.dst.dtype], "WHOLE_DST": kernel.whole}
        if self.with_codes:
            macros |= {"WITH_CODES": True, "EXACT_SUMS": self.exact_sums}
        program = sources.program(kernel.path, macros, {"steps.h": header})
        layer.launch(program, kernel.name, kernel.items, given, {"dst": self.dst}, group=kernel.group)

    def _form(self, operand: Buffer, found: list[AxisRun], kernel: Kernel) -> str:
        """See `epilogue.cl`."""
        rank = len(self.dst.shape)
        if operand.size == self.dst.size:
            return "LIKE_DST"
        if [axis for axis, extent in enumerate(aligned(operand.shape, rank)) if extent != 1] == [kernel.channel_axis]:
            return "FOUR_CHANNELS" if kernel.channel_axis == rank - 1 else "ONE_CHANNEL"
        if operand.size == 1 or (kernel.whole and found[-1].length % 4 == 0):
            return "NEIGHBOURS" if found[-1].varies else "REPEATED"
        return "SCATTERED"
