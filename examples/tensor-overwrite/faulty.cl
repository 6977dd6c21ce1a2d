// A layer's forward step: y = x to the power of exponent.

kernel void pow_forward(global float *x, global float *y, float exponent) {
    int i = get_global_id(0);
    x[i] = pow(x[i], exponent);
}
