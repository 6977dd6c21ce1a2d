// What only a map computes: the derivatives of the post-ops, and the formulas of pow and batch_norm.
// At a kink, a slope is that of the flatter side.
#pragma once
#include "common/activations.cl"

#define SLOPE(name) INLINE float4 slope_##name(float4 x, float a, float b)

INLINE float4 logistic(float4 x) { return activate_logistic(x, 0.0f, 0.0f); }
INLINE float4 between(float4 x, float low, float high) { return x <= low || x >= high ? (float4)(0.0f) : 1.0f; }

SLOPE(identity) { return 1.0f; }
SLOPE(relu) { return x <= 0.0f ? (float4)(0.0f) : 1.0f; }
SLOPE(bounded_relu) { return between(x, 0.0f, a); }
SLOPE(lu_bounded_relu) { return between(x, b, a); }
SLOPE(leaky_relu) { return x > 0.0f ? (float4)(1.0f) : a; }
SLOPE(soft_relu) { return logistic(x); }
SLOPE(elu) { return x > 0.0f ? 1.0f : a * exp(x); }
SLOPE(abs) { return sign(x); }
SLOPE(square) { return 2.0f * x; }
SLOPE(sqrt) { return 0.5f / sqrt(x); }
// As a product of both tails, which keeps its precision where 1 - logistic(x) would cancel.
SLOPE(logistic) { return logistic(x) * logistic(-x); }
SLOPE(tanh) { return 4.0f * a * b * slope_logistic(2.0f * b * x, a, b); }
SLOPE(linear) { return a; }
SLOPE(swish) { return logistic(a * x) + a * x * slope_logistic(a * x, a, b); }
SLOPE(hard_swish) { return x <= -3.0f ? 0.0f : x >= 3.0f ? 1.0f : x / 3.0f + 0.5f; }
SLOPE(gelu) { return 0.5f * erfc(-x * M_SQRT1_2_F) + x * exp(-0.5f * x * x) * (0.5f * M_2_SQRTPI_F * M_SQRT1_2_F); }

INLINE float4 prelu_by_left(float4 left, float4 right) { return left > 0.0f ? 1.0f : right; }
INLINE float4 prelu_by_right(float4 left) { return left > 0.0f ? 0.0f : left; }

// pow may be 16 ulp out, and on NVIDIA makes 99.99999 of 10 squared.
INLINE float4 power(float4 x, float exponent)
{
    return exponent == 1.0f ? x : exponent == 2.0f ? x * x : exponent == 3.0f ? x * x * x : pow(x, (float4)(exponent));
}
// x^0 is constant, also where x^-1 is infinite.
INLINE float4 slope_of_power(float4 x, float exponent)
{
    return exponent == 0.0f ? (float4)(0.0f) : exponent * power(x, exponent - 1.0f);
}

// An infinite mean leaves a rest that is NaN.
INLINE float4 whole_mean(float4 rough, float4 rest) { return isinf(rough) ? rough : rough + rest; }
INLINE float4 variance(float4 mean_square, float4 mean) { return at_least(mean_square - mean * mean, 0.0f); }
