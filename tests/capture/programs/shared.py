"""Each function gives kernels SVM, an image over a buffer, an array of images or uneven groups, rightly or wrongly."""

import numpy as np
import pyopencl as cl
from host import FLAGS, build, context, empty, ints, launch, queue, run, show

SOURCE = """
#define I (int)get_global_id(0)
kernel void copy(global const int *from, global int *to, int shift) { to[I] = from[I + shift]; }
kernel void before(global const int *from, global int *to) { to[I] = from[I - 2]; }
kernel void whole(global const int *from, global int *to) { to[I] = from[I]; }
typedef struct { global int *to; } Link;
kernel void follow(global void *link) { *((global Link *)link)->to = 7; }
kernel void paint(write_only image1d_buffer_t to) { write_imagei(to, I, (int4)(I, -I, 0, 0)); }
kernel void fetch(read_only image1d_buffer_t from, global int *to) { to[I] = read_imagei(from, I).x; }
kernel void layer(read_only image2d_array_t from, global int *to, int z) {
    to[I] = read_imagei(from, (int4)(I, 0, z, 0)).x; }
"""
program = build(SOURCE)
STEP = context.devices[0].mem_base_addr_align // 32
SVM = cl.svm_mem_flags


def _svm(count, values=None, flags=SVM.READ_WRITE):
    array = cl.svm_empty(context, flags, count, np.int32)
    if values is not None:
        with cl.SVM(array).map_rw(queue) as mapped:
            mapped[:] = values
    return array


def _show_svm(name, array):
    cl.enqueue_copy(queue, values := np.empty(array.size, np.int32), cl.SVM(array))
    print(f"{name}:", *values)


def _image(buffer):
    pixels = cl.ImageFormat(cl.channel_order.RG, cl.channel_type.SIGNED_INT32)
    return cl.create_image(context, FLAGS.READ_WRITE, pixels, (buffer.size // 8,), buffer=buffer)


def svm_from_its_middle():
    x, y = _svm(8, range(8)), _svm(4)
    for start in (2, 5):
        launch(program, "copy", 4, cl.SVM(x[start:]), cl.SVM(y), -1)
    _show_svm("middle", y)


def svm_overrun():
    launch(program, "copy", 4, cl.SVM(_svm(8, range(8))[6:]), empty(4), -1)


def svm_underrun():
    launch(program, "before", 4, cl.SVM(_svm(8, range(8))[1:]), empty(4))


def svm_unset():
    cl.enqueue_svm_memfill(queue, cl.SVM((x := _svm(4))[:3]), np.int32(1))
    launch(program, "copy", 4, cl.SVM(x), empty(4), 0)


def svm_unset_read_back():
    launch(program, "copy", 2, ints([1, 2]), cl.SVM((y := _svm(4))[2:]), 0)
    _show_svm("half", y)


def svm_race():
    x = _svm(8, range(8))
    launch(program, "copy", 4, cl.SVM(x[1:]), cl.SVM(x[2:]), 0)
    _show_svm("raced", x)


def svm_mapped():
    with cl.SVM(x := _svm(4)).map_rw(queue):
        launch(program, "copy", 4, cl.SVM(x), empty(4), 0)


def svm_under_a_buffer():
    buffer = cl.Buffer(context, FLAGS.READ_WRITE | FLAGS.USE_HOST_PTR, hostbuf=(x := _svm(4)))
    launch(program, "copy", 4, ints(range(4)), buffer, 0)
    _show_svm("under", x)


def svm_with_pointers():
    x, pointers = _svm(1), _svm(2)
    with cl.SVM(pointers).map_rw(queue) as mapped:
        mapped.view(np.uint64)[0] = x.ctypes.data
    launch(program, "follow", 1, cl.SVM(pointers))
    _show_svm("followed", x)


def image_written_buffer_read():
    # PoCL makes no image over a sub-buffer.
    is_pocl = "Portable" in context.devices[0].platform.name
    part = empty(4) if is_pocl else empty(STEP + 4).get_sub_region(4 * STEP, 16)
    launch(program, "paint", 2, _image(part))
    show("painted", part)


def image_half_written():
    launch(program, "paint", 1, _image(buffer := empty(4)))
    launch(program, "whole", 4, buffer, empty(4))


def buffer_half_written():
    launch(program, "copy", 2, ints([1, 2]), buffer := empty(4), 0)
    launch(program, "fetch", 2, _image(buffer), empty(2))


def image_overrun():
    launch(program, "fetch", 3, _image(ints(range(4))), empty(3))


def image_beside_its_buffer():
    launch(program, "fetch", 1, _image(buffer := ints(range(4))), buffer)


def image_array():
    pixels = cl.ImageFormat(cl.channel_order.R, cl.channel_type.SIGNED_INT32)
    values = np.arange(6, dtype=np.int32)
    image = cl.create_image(context, FLAGS.COPY_HOST_PTR, pixels, (2, 1, 3), hostbuf=values, is_array=True)
    launch(program, "layer", 2, image, y := empty(2), 2)
    show("layer", y)
    launch(program, "layer", 2, image, y, 3)


def uneven_groups():
    if context.devices[0].non_uniform_work_group_support:
        launch(build(SOURCE, "-cl-std=CL3.0"), "whole", 6, ints(range(1, 6)), y := empty(6), group=4)
        show("uneven", y)


def uneven_groups_refused():
    try:
        launch(program, "copy", 5, ints(range(5)), empty(5), 0, group=4)
    except cl.Error:
        print("refused: 1")


run(globals())
