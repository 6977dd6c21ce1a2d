// Loads and stores for tensors held as `float` or `half`. Arithmetic is always in float, so no device
// needs cl_khr_fp16. `T` is the storage type, `p` a global pointer and `i` an index in elements.
// LOAD4 and STORE4 need `i` to be a multiple of 4.
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

#define LOAD(T, p, i) PASTE(LOAD_, T)(p, i)
#define LOAD4(T, p, i) PASTE(LOAD4_, T)(p, i)
#define LOAD8(T, p, i) PASTE(LOAD8_, T)(p, i)
#define STORE(T, p, i, v) PASTE(STORE_, T)(p, i, v)
#define STORE4(T, p, i, v) PASTE(STORE4_, T)(p, i, v)

#define LOAD_float(p, i) (p)[i]
#define LOAD4_float(p, i) (*(const global float4 *)((p) + (i)))
#define LOAD8_float(p, i) vload8(0, (p) + (i))
#define STORE_float(p, i, v) ((p)[i] = (v))
#define STORE4_float(p, i, v) (*(global float4 *)((p) + (i)) = (v))

#define LOAD_half(p, i) vload_half(0, (p) + (i))
#define LOAD4_half(p, i) vloada_half4(0, (p) + (i))
#define LOAD8_half(p, i) vload_half8(0, (p) + (i))
#define STORE_half(p, i, v) vstore_half(v, 0, (p) + (i))
#define STORE4_half(p, i, v) vstorea_half4(v, 0, (p) + (i))

// Up to four consecutive elements from any index; lanes from `count` on are 0, and are not read.
#define LOAD_LANES(T, p, i, count)                                                            \
    (float4)((count) > 0 ? LOAD(T, p, i) : 0.0f, (count) > 1 ? LOAD(T, p, (i) + 1) : 0.0f,    \
             (count) > 2 ? LOAD(T, p, (i) + 2) : 0.0f, (count) > 3 ? LOAD(T, p, (i) + 3) : 0.0f)
