// Reorders a convolution's weights so that FACTOR filters lie side by side, ready for one vector load.
//
//   weights   [filters][taps], where taps = channels * height * width
//   swizzled  [ceil(filters / FACTOR)][taps][FACTOR], whose last block is padded with zeros
//
// There is a work-item for each element of swizzled, so the range covers filters rounded up to FACTOR.

#define FACTOR 16

kernel void swizzle(global const float *weights, global float *swizzled, int filters, int taps) {
    int id = get_global_id(0);
    int filter = id / taps, tap = id % taps;
    float weight = filter < filters ? weights[id] : 0.0f;
    swizzled[(filter / FACTOR * taps + tap) * FACTOR + filter % FACTOR] = weight;
}
