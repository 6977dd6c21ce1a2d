// The post-ops, on four lanes at once. Each comparison is false for NaN and picks the lane itself,
// so that NaN passes through; fmin and fmax would drop it.
#pragma once
#include "common/storage.cl"

#define ACTIVATION(name) INLINE float4 activate_##name(float4 x, float a, float b)

INLINE float4 at_least(float4 x, float low) { return x < low ? (float4)(low) : x; }
INLINE float4 at_most(float4 x, float high) { return x > high ? (float4)(high) : x; }

ACTIVATION(identity) { return x; }
ACTIVATION(relu) { return at_least(x, 0.0f); }
ACTIVATION(bounded_relu) { return at_most(at_least(x, 0.0f), a); }
ACTIVATION(lu_bounded_relu) { return at_most(at_least(x, b), a); }
ACTIVATION(leaky_relu) { return x > 0.0f ? x : a * x; }
ACTIVATION(soft_relu) { return at_least(x, 0.0f) + log1p(exp(-fabs(x))); }
ACTIVATION(elu) { return x > 0.0f ? x : a * expm1(x); }
ACTIVATION(abs) { return fabs(x); }
ACTIVATION(square) { return x * x; }
ACTIVATION(sqrt) { return sqrt(x); }
ACTIVATION(logistic) { return 1.0f / (1.0f + exp(-x)); }
ACTIVATION(tanh) { return a * tanh(b * x); }
ACTIVATION(linear) { return a * x + b; }
ACTIVATION(swish) { return x / (1.0f + exp(-a * x)); }
ACTIVATION(hard_swish) { return x * (at_most(at_least(x + 3.0f, 0.0f), 6.0f) / 6.0f); }
// 1 + erf(x) is written as erfc(-x), which keeps its precision where x is far below zero.
ACTIVATION(gelu) { return 0.5f * x * erfc(-x * M_SQRT1_2_F); }

INLINE float4 combine_add(float4 left, float4 right) { return left + right; }
INLINE float4 combine_mul(float4 left, float4 right) { return left * right; }
INLINE float4 combine_prelu(float4 left, float4 right) { return left > 0.0f ? left : left * right; }

// These two are for the stored values of a quantised result.
INLINE float4 combine_add_saturate(float4 left, float4 right) { return fmin(left + right, 255.0f); }
INLINE float4 combine_add_wrap(float4 left, float4 right) { return fmod(left + right, 256.0f); }
