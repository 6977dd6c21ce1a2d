"""The words for a coordinate outside an image."""

from app.checker.abi.records import Fault, Record
from app.checker.report.symbolizer import Symbolizer
from app.checker.report.words import plural

# By a record's axis. An array has no depth, and its layers take that axis.
_AXES = (("width", "x", "wide"), ("height", "y", "high"), ("depth", "z", "deep"))


def outside(symbols: Symbolizer, record: Record, first: int, last: int) -> tuple[str, int]:
    """What follows the count of accesses in a message, and the length of the axis that they left."""
    memory = symbols.table.object(record.object_id)
    buffer = symbols.buffers[memory.name]
    image = symbols.launch.buffers[memory.name].image or buffer.image
    extent = (image and image.extent(memory.element.image_type, buffer.shape)) or {}
    axis, coordinate, measure = _AXES[record.fault - Fault.FIRST_AXIS]
    if axis in extent:
        length, size = extent[axis], f"is {plural(extent[axis], 'pixel')} {measure}: {coordinate} = {first}"
    else:
        length, size = extent["layers"], f"has {plural(extent['layers'], 'layer')}: layer {first}"
    return f"outside the image {memory.name}, which {size}{f' to {last}' * (last != first)}", length
