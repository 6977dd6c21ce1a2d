"""The kernels of quantised models. `common/codes.cl` says what a code is."""
