"""The table of a run that follows uninitialised values. `labels.cl` is the other half of this file.

table:  the reads, one for each bit of a label | the bits that were met | those that were met outside padding
        | the labels in a group's local memory
        | for each object, 1 + where its labels start | for each site, its `Reading` | for each sink, its labels
        | the labels of local memory, for each slot of the shadow
"""

from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np

from app.checker import builtins
from app.checker.abi.sites import Site, SiteTable
from app.checker.preprocessor.tokens import Location
from schemas.values import Array

LABEL_BITS = 32
LABEL_BYTES = 4
# A work-item's first slots take a label for each quarter of a pixel that it has read, and then any other access's.
PIXEL_SLOT, FIRST_LOADED = 0, 4
# The size of the largest vector.
LEAST_LOADED = 128


class SinkKind(Enum):
    """Where a value matters, in the words of a finding."""

    GLOBAL_MEMORY = "is stored to global memory"
    IMAGE = "is written to an image"
    ADDRESS = "decides an address"
    BRANCH = "decides a branch"
    DIVISOR = "is an integer divisor"
    PRINTF = "is printed"
    LOST = "could not be followed"


@dataclass(frozen=True)
class Sink:
    """A place where an uninitialised value matters."""

    at: Location
    kind: SinkKind


class Reading(IntEnum):
    """What becomes of the labels that a site reads."""

    LOADED = 0
    PIXEL = 1
    LOST = 2


def _reading(site: Site) -> Reading:
    if builtins.IMAGE_ACCESS.fullmatch(site.what):
        return Reading.PIXEL
    if builtins.block(site.what):
        # An image's site has no elements.
        return Reading.LOADED if site.element_bytes else Reading.PIXEL
    is_call = builtins.effects(site.what) is not None or site.what == builtins.WAIT
    return Reading.LOST if is_call and not site.what.startswith("vload") else Reading.LOADED


def sinks_of_sites(table: SiteTable) -> list[Sink]:
    """The first sinks, which the run time reports by itself."""
    return [Sink(site.at, kind) for site in table.sites for kind in (SinkKind.GLOBAL_MEMORY, SinkKind.LOST)]


def empty_table(table: SiteTable, sinks: int) -> Array:
    """All but the labels of local memory."""
    sizes = {"reads": LABEL_BITS, "met": 1, "beyond_padding": 1, "local_labels": 1, "starts": table.next_id}
    sizes |= {"readings": max(len(table.sites), 1), "sinks": sinks}
    array = np.zeros((), [(name, np.uint32, (size,)) for name, size in sizes.items()]).reshape(1)
    array["readings"][0, : len(table.sites)] = [_reading(site) for site in table.sites]
    return array


def key(table: SiteTable, site: int, object_id: int) -> int:
    return 1 + site * table.next_id + object_id
