// Loads and stores for tensors held as `float`, `half` or `uchar`. Arithmetic is always in float, so no device
// needs cl_khr_fp16. `T` is the storage type, `p` a global pointer and `i` an index in elements.
// LOAD4 and STORE4 need `i` to be a multiple of 4.
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define EACH(i, count) _Pragma("unroll") for (uint i = 0; i < (count); i++)

#define LOAD(T, p, i) PASTE(LOAD_, T)(p, i)
#define LOAD4(T, p, i) PASTE(LOAD4_, T)(p, i)
#define STORE(T, p, i, v) PASTE(STORE_, T)(p, i, v)
#define STORE4(T, p, i, v) PASTE(STORE4_, T)(p, i, v)
// 2, 3, 4, 8 or 16 elements from any index.
#define LOAD_RUN(T, width, p, i) PASTE(LOAD_RUN_, T)(width, p, i)

#define LOAD_float(p, i) (p)[i]
#define LOAD4_float(p, i) (*(const global float4 *)((p) + (i)))
#define LOAD_RUN_float(width, p, i) vload##width(0, (p) + (i))
#define STORE_float(p, i, v) ((p)[i] = (v))
#define STORE4_float(p, i, v) (*(global float4 *)((p) + (i)) = (v))

// NVIDIA makes four accesses of vloada_half4 and vstorea_half4, so the vector moves as bits.
INLINE float4 from_halves(ushort4 bits) { return vload_half4(0, (const half *)&bits); }
INLINE ushort4 to_halves(float4 v)
{
    ushort4 bits;
    vstore_half4(v, 0, (half *)&bits);
    return bits;
}

#define LOAD_half(p, i) vload_half(0, (p) + (i))
#define LOAD4_half(p, i) from_halves(*(const global ushort4 *)((p) + (i)))
#define LOAD_RUN_half(width, p, i) vload_half##width(0, (p) + (i))
#define STORE_half(p, i, v) vstore_half(v, 0, (p) + (i))
#define STORE4_half(p, i, v) (*(global ushort4 *)((p) + (i)) = to_halves(v))

#define LOAD_uchar(p, i) (float)(p)[i]
#define LOAD4_uchar(p, i) convert_float4(*(const global uchar4 *)((p) + (i)))
#define LOAD_RUN_uchar(width, p, i) convert_float##width(vload##width(0, (p) + (i)))
#define STORE_uchar(p, i, v) ((p)[i] = (uchar)(v))
#define STORE4_uchar(p, i, v) (*(global uchar4 *)((p) + (i)) = convert_uchar4(v))

// Of a uint4 of floats' bits, whose lowest 13 are then dropped. Unlike an addition of integers, this keeps every NaN.
#define ROUND_TO_TF32(bits) as_uint4(fma(as_float4((bits) & 0xff800000u), 0x1p-11f, as_float4(bits)))

// Up to four consecutive elements from any index; lanes from `count` on are 0, and are not read.
#define LOAD_LANES(T, p, i, count)                                                            \
    (float4)((count) > 0 ? LOAD(T, p, i) : 0.0f, (count) > 1 ? LOAD(T, p, (i) + 1) : 0.0f,    \
             (count) > 2 ? LOAD(T, p, (i) + 2) : 0.0f, (count) > 3 ? LOAD(T, p, (i) + 3) : 0.0f)

// The elements at four indices. A lane that `wanted` leaves out is `other`, and is not read.
#define LOAD_EACH(T, p, at, wanted, other)                                                    \
    (float4)((wanted).x ? LOAD(T, p, (at).x) : (other), (wanted).y ? LOAD(T, p, (at).y) : (other), \
             (wanted).z ? LOAD(T, p, (at).z) : (other), (wanted).w ? LOAD(T, p, (at).w) : (other))
