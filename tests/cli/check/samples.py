SHIFT = """\
// Déjà vu
kernel void shift(global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    y[i] = x[i + n];
}
"""
# One access, in a macro in a helper, which two paths of calls reach.
NESTED = """\
#define AT(p, j) p[j]
float at(global const float *p, int j) { return AT(p, j); }
float after(global const float *p, int j) { return  at(p, j); }
kernel void shift(global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    y[i] = at(x, i - 1);
    y[i] += after(x, i + n);
}
"""


def shift(n=1, x=(), y=(), **rest):
    """With n of 1, one read is past the end, on line 4 and in column 12."""
    arguments = [
        {"name": "x", "role": "input", **(x or {"data": [1, 2, 3, 4]})},
        {"name": "y", "role": "output", "shape": [4], **dict(y)},
        {"name": "n", "value": n},
    ]
    source = {} if "source_file" in rest else {"source": SHIFT}
    return {**source, "global_size": [4], "local_size": [4], "checks": "bounds", "args": arguments, **rest}


def sweep(**rest):
    """A search whose range is rounded up, so that every `size` but a multiple of 4 reads past the end of x."""
    x, y = {"shape": ["size"], "fill": {"kind": "arange"}}, {"shape": ["round_up(size, 4)"]}
    return shift(0, x, y, **{"vary": {"size": {"min": 4, "max": 12}}, "global_size": ["round_up(size, 4)"], **rest})
