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

// The normal distribution's tail beyond t >= 0, by minimax fits of the relative error. NVIDIA's erfc takes longer than
// the tensor cores do for the product before it.
#define IS_HALF_half 1
INLINE float4 normal_tail(float4 t)
{
#if PASTE(IS_HALF_, DST_T)
    // Within 8e-5 wherever GELU is a normal float16. The polynomial keeps falling beyond that.
    const float4 high = (-3.40902962e-4f * t + 6.03971391e-3f) * t - 4.90254078e-2f;
    return exp2(((high * t - 0.462877949f) * t - 1.14994116f) * t - 1.0f);
#else
    const float4 u = 1.0f / (1.0f + 0.3f * t);
    const float4 high = ((3.658660092e-2f * u - 0.1606594808f) * u + 0.2116111489f) * u - 5.775820188e-2f;
    const float4 ratio = (((high * u + 0.1302340603f) * u + 9.958112894e-2f) * u + 0.1207743444f) * u + 0.1196304174f;
    return ratio * u * exp2(-0.5f * M_LOG2E_F * t * t);
#endif
}

ACTIVATION(gelu)
{
    const float4 tail = normal_tail(fabs(x));
    return x * (x > 0.0f ? 1.0f - tail : tail);
}

INLINE float4 combine_add(float4 left, float4 right) { return left + right; }
INLINE float4 combine_mul(float4 left, float4 right) { return left * right; }
INLINE float4 combine_prelu(float4 left, float4 right) { return left > 0.0f ? left : left * right; }

// These two are for the stored values of a quantised result.
INLINE float4 combine_add_saturate(float4 left, float4 right) { return fmin(left + right, 255.0f); }
INLINE float4 combine_add_wrap(float4 left, float4 right) { return fmod(left + right, 256.0f); }
