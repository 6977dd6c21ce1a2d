"""The built-in ops: for each, its OpenCL C, its plan and its NumPy reference. No pyopencl, no HTTP."""
