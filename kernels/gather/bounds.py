"""A device assertion that indices are in range, for kernels that take them as given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kernels import sources
from kernels.gather.plan import INDEX_TYPES, bounds_of, open_report, reported
from kernels.layer import Layer
from schemas.diagnostics import Finding
from schemas.gather import LISTED_INDICES, out_of_range
from schemas.plan import Buffer
from schemas.values import Array

# `find_bad_indices` is in the program of `gather`, and needs none of these.
_UNUSED = {"unit_t": "uint", "UNROLL": 1, "IN_STRIPS": False, "REPORTS": False}


@dataclass(frozen=True)
class Bounds:
    """The assertion that each of `indices` is in [0, `extent`). A layer may have several, with different keys."""

    key: str
    indices: Buffer
    extent: int
    # What that range is, such as "the rows of the table".
    meaning: str

    def launch(self, layer: Layer) -> None:
        own = replace(layer, evidence={})
        report = open_report(own, self.indices)
        layer.evidence |= {f"{self.key}.{name}": each for name, each in own.evidence.items()}
        macros = {"given_t": INDEX_TYPES[self.indices.dtype], "index_t": "uint", "LISTED": LISTED_INDICES, **_UNUSED}
        program, given = sources.program("gather/gather.cl", macros), bounds_of(self.indices, 0, self.extent)
        layer.launch(program, "find_bad_indices", self.indices.size, given, {}, updates={"report": report})

    def findings(self, evidence: Mapping[str, Array]) -> list[Finding]:
        own = {name: evidence[f"{self.key}.{name}"] for name in ("report", "indices")}
        count, positions, values = reported(own)
        if not count:
            return []
        finding = out_of_range(count, positions, values, own["indices"].shape, f"[0, {self.extent}), {self.meaning}")
        label = self.indices.label
        return [finding.model_copy(update={"tensor": label, "message": f"in {label!r}, {finding.message}"})]
