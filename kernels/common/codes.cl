// Storage and formulas for quantised tensors. A code is a stored whole number, which stands for (code - zero) * scale.
//
// A float holds a code of up to 16 bits exactly. An int may not fit, so it passes through a float as its bits.
#pragma once
#include "common/storage.cl"

#define LOAD_CODES(T, p, i) convert_float4(*(const global T##4 *)((p) + (i)))
#define STORE_CODES(T, p, i, v) (*(global T##4 *)((p) + (i)) = convert_##T##4(v))

#define LOAD_char(p, i) (float)(p)[i]
#define LOAD4_char(p, i) LOAD_CODES(char, p, i)
#define STORE_char(p, i, v) ((p)[i] = (char)(v))
#define STORE4_char(p, i, v) STORE_CODES(char, p, i, v)

#define LOAD_short(p, i) (float)(p)[i]
#define LOAD4_short(p, i) LOAD_CODES(short, p, i)
#define STORE_short(p, i, v) ((p)[i] = (short)(v))
#define STORE4_short(p, i, v) STORE_CODES(short, p, i, v)

#define LOAD_ushort(p, i) (float)(p)[i]
#define LOAD4_ushort(p, i) LOAD_CODES(ushort, p, i)
#define STORE_ushort(p, i, v) ((p)[i] = (ushort)(v))
#define STORE4_ushort(p, i, v) STORE_CODES(ushort, p, i, v)

#define LOAD_int(p, i) as_float((p)[i])
#define LOAD4_int(p, i) as_float4(*(const global int4 *)((p) + (i)))
#define STORE_int(p, i, v) ((p)[i] = as_int(v))
#define STORE4_int(p, i, v) (*(global int4 *)((p) + (i)) = as_int4(v))

INLINE float4 int_bits(float4 whole) { return as_float4(convert_int4(whole)); }
INLINE float4 int_value(float4 bits) { return convert_float4(as_int4(bits)); }
// Unsigned, so that a sum wraps.
INLINE float4 int_plus(float4 a, float4 b) { return as_float4(as_uint4(a) + as_uint4(b)); }
INLINE float4 int_mad(float4 a, float4 b, float4 c) { return as_float4(as_uint4(a) * as_uint4(b) + as_uint4(c)); }

// OpenCL's quotient may be 3 ulp out, which would round a tie the wrong way. The remainder puts that right.
INLINE float4 divided(float4 a, float4 b)
{
    const float4 rough = a / b, rest = fma(-rough, b, a) / b;
    return isfinite(rest) ? rough + rest : rough;
}

// The nearest code to so many steps from the zero point, with ties to even. NaN gives the lowest.
INLINE float4 nearest_code(float4 steps, float4 zero, float lowest, float highest)
{
    return fmin(fmax(rint(steps) + zero, lowest), highest);
}
