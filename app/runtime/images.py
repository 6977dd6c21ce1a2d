"""Images on the device."""

import pyopencl as cl

from app.checker.launch.backend import GivenImage
from schemas.errors import Refusal
from schemas.plan import Buffer
from schemas.values import Array

# For each type: its name in messages, and the property of a device that limits each axis.
_TYPES = {
    "image1d_t": ("1D images", {"width": "image2d_max_width"}),
    "image1d_buffer_t": ("1D images over buffers", {"width": "image_max_buffer_size"}),
    "image1d_array_t": ("arrays of 1D images", {"width": "image2d_max_width", "layers": "image_max_array_size"}),
    "image2d_t": ("2D images", {"width": "image2d_max_width", "height": "image2d_max_height"}),
    "image2d_array_t": (
        "arrays of 2D images",
        {"width": "image2d_max_width", "height": "image2d_max_height", "layers": "image_max_array_size"},
    ),
    "image3d_t": (
        "3D images",
        {"width": "image3d_max_width", "height": "image3d_max_height", "depth": "image3d_max_depth"},
    ),
}
_ORIGIN = (0, 0, 0)
_MEASURES = {"width": "is {} pixels wide", "height": "is {} pixels high", "depth": "is {} pixels deep"}


def require_support(queue: cl.CommandQueue, buffer: Buffer) -> None:
    if not queue.device.image_support:
        raise Refusal.of("argument_mismatch", f"{buffer.label} is an image, but the device has none", buffer.loc)


def create(queue: cl.CommandQueue, given: GivenImage) -> cl.Image:
    """Raises a Refusal that names what the device lacks."""
    buffer, device, (plural, limits) = given.buffer, queue.device, _TYPES[given.type]
    assert buffer.image is not None
    require_support(queue, buffer)
    order, channel = buffer.image.order, buffer.image.type
    pixels = cl.ImageFormat(getattr(cl.channel_order, order.upper()), getattr(cl.channel_type, channel.upper()))
    flags = cl.mem_flags.READ_ONLY if buffer.role == "input" else cl.mem_flags.READ_WRITE
    kind = getattr(cl.mem_object_type, given.type.removesuffix("_t").upper())
    if pixels not in cl.get_supported_image_formats(queue.context, flags, kind):
        message = f"the device has no {plural} of order {order} and type {channel}"
        raise Refusal.of("argument_mismatch", message, (*buffer.loc, "image"))
    extent = buffer.image.extent(given.type, buffer.shape) or {}
    for axis, length in reversed(extent.items()):
        if length > (limit := getattr(device, limits[axis])):
            measure = _MEASURES.get(axis, "has {} layers").format(length)
            message = f"the image {buffer.label} {measure}, but the device allows {limit}"
            raise Refusal.of("limit_exceeded", message, buffer.loc)
    # `cl.create_image` gives an array of 1D images one layer.
    described = cl.ImageDescriptor()
    described.image_type, described.shape = kind, (extent["width"], extent.get("height", 1), extent.get("depth", 1))
    described.array_size, described.pitches = extent.get("layers", 0), (0, 0)
    described.num_mip_levels = described.num_samples = 0
    described.buffer = own = (
        cl.Buffer(queue.context, flags, buffer.nbytes) if given.type == "image1d_buffer_t" else None
    )
    image = cl.Image(queue.context, flags, pixels, desc=described, _through_create_image=True)
    if own is not None:
        own.release()  # The image has retained it.
    return image


def _region(image: cl.Image) -> tuple[int, ...]:
    """All of an image, for the bare bindings: `cl.enqueue_copy` knows neither arrays nor images over buffers."""
    return tuple(filter(None, (image.width, image.height, image.depth, image.array_size)))


def upload(queue: cl.CommandQueue, image: cl.Image, array: Array) -> None:
    cl._cl._enqueue_write_image(queue, image, _ORIGIN, _region(image), array)


def download(queue: cl.CommandQueue, array: Array, image: cl.Image) -> None:
    cl._cl._enqueue_read_image(queue, image, _ORIGIN, _region(image), array)


def copy(queue: cl.CommandQueue, target: cl.Buffer | cl.Image, source: cl.Buffer | cl.Image) -> None:
    """Between a whole image and the start of a buffer."""
    if isinstance(target, cl.Image):
        cl._cl._enqueue_copy_buffer_to_image(queue, source, target, 0, _ORIGIN, _region(target))
    elif isinstance(source, cl.Image):
        cl._cl._enqueue_copy_image_to_buffer(queue, source, target, _ORIGIN, _region(source), 0)
