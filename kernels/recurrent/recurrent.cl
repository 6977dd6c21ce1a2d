// The time steps of a recurrent layer. A work-group takes one direction of one sequence through all of them, and its
// work-items share the hidden units. __init__.py makes the arguments.
//
//   GATES         4 for an LSTM, 3 for a GRU and 1 for an RNN. Row `gate * units + unit` of r makes that gate of that unit
//   RESETS_FIRST  a GRU's reset gate applies to the state before its product with r, and so needs a pass of its own
//   COUPLED       an LSTM's forget gate is 1 less its input gate
//   ALONG_K       r is [directions, rows, units], as suits a CPU's vectors; otherwise [directions, units, rows]
//   BIAS_T, LENGTHS_T, FIRST_H_T, FIRST_C_T, PEEPHOLES_T, Y_T, LAST_H_T, LAST_C_T   defined if there is such a tensor
//
// `projected` is x times w, [directions, steps * batch, rows]. A group's `state` is [3, units]: the hidden state
// before even steps, that before odd ones, and an LSTM's cell or a GRU's state after its reset.
#include "math/values.cl"

// `f` has the function's place in ACTIVATIONS, its alpha and its beta.
static float activated(float x, float4 f)
{
    switch ((int)f.x) {
    case 0: return sigmoid(x);
    case 1: return tanh(x);
    case 2: return rectified(x);
    case 3: return f.y * x + f.z;
    case 4: return leaky(x, f.y);
    case 5: return thresholded(x, f.y);
    case 6: return f.y * tanh(f.z * x);
    case 7: return hard_sigmoid(x, f.y, f.z);
    case 8: return elu(x, f.y);
    case 9: return softsign(x);
    default: return softplus(x);
    }
}

INLINE float gated(float x, float4 f, float clip) { return activated(clip > 0 ? clipped(x, -clip, clip) : x, f); }

static float product(const global R_T *r, const global float *h, index_t row, index_t units)
{
    float total = 0;
#if ALONG_K
    float8 lanes = 0;
    index_t k = 0;
    for (; k + 8 <= units; k += 8)
        lanes += vload8(0, h + k) * LOAD_RUN(R_T, 8, r, row * units + k);
    for (; k < units; k++)
        total += h[k] * GET(R, r, row * units + k);
    const float4 halves = lanes.lo + lanes.hi;
    total += halves.x + halves.y + halves.z + halves.w;
#else
#pragma unroll 8
    for (index_t k = 0; k < units; k++)
        total += h[k] * GET(R, r, k * GATES * units + row);
#endif
    return total;
}

// A direction's bias is that of w, and then that of r.
#ifdef BIAS_T
#define BIAS(side, gate) GET(BIAS, bias, ((2 * direction + (side)) * GATES + (gate)) * units + unit)
#else
#define BIAS(side, gate) 0.0f
#endif
#ifdef PEEPHOLES_T
#define PEEPHOLE(gate, cell) (GET(PEEPHOLES, peepholes, (3 * direction + (gate)) * units + unit) * (cell))
#else
#define PEEPHOLE(gate, cell) 0.0f
#endif
#define FROM_X(gate) (projected[now + (gate) * units + unit] + BIAS(0, gate))
#define FROM(source, gate) (product(own_r, source, (gate) * units + unit, units) + BIAS(1, gate))
#define BOTH(gate) (FROM_X(gate) + FROM(h, gate))
#define GATE(x, function) gated(x, function, clip)
#define EACH_UNIT for (index_t unit = get_local_id(0); unit < units; unit += get_local_size(0))

// STEP sets `next`. ONNX's order of gates is i, o, f, c, and z, r, h.
#if GATES == 1
#define STEP next = GATE(BOTH(0), f)
#elif GATES == 4
#if COUPLED
#define FORGET (1 - input)
#else
#define FORGET GATE(BOTH(2) + PEEPHOLE(2, old), f)
#endif
#define STEP                                                                    \
    const float old = aside[unit], input = GATE(BOTH(0) + PEEPHOLE(0, old), f); \
    const float cell = FORGET * old + input * GATE(BOTH(3), g);                 \
    aside[unit] = cell;                                                         \
    next = GATE(BOTH(1) + PEEPHOLE(1, cell), f) * activated(cell, functions[3 * direction + 2])
#else
#if RESETS_FIRST
#define RECALLED FROM(aside, 2)
#else
#define RECALLED (GATE(BOTH(1), f) * FROM(h, 2))
#endif
#define STEP                               \
    const float update = GATE(BOTH(0), f); \
    next = (1 - update) * GATE(FROM_X(2) + RECALLED, g) + update * h[unit]
#endif

// Strides are those of the time step, the direction and the sequence.
kernel void recur(const index_t steps, const index_t batch, const index_t units, const int first_reversed,
                  const float clip, const index4 x_strides, const index4 y_strides, const index4 state_strides,
                  const global float4 *restrict functions, const global float *restrict projected,
                  const global R_T *restrict r,
#ifdef BIAS_T
                  const global BIAS_T *restrict bias,
#endif
#ifdef LENGTHS_T
                  const global LENGTHS_T *restrict lengths,
#endif
#ifdef FIRST_H_T
                  const global FIRST_H_T *restrict first_h,
#endif
#ifdef FIRST_C_T
                  const global FIRST_C_T *restrict first_c,
#endif
#ifdef PEEPHOLES_T
                  const global PEEPHOLES_T *restrict peepholes,
#endif
#ifdef Y_T
                  global Y_T *restrict y,
#endif
#ifdef LAST_H_T
                  global LAST_H_T *restrict last_h,
#endif
#ifdef LAST_C_T
                  global LAST_C_T *restrict last_c,
#endif
                  global float *state)
{
    const index_t group = get_group_id(0), direction = group / batch, sequence = group % batch;
    const index_t kept = flat((index4)(0, direction, sequence, 0), state_strides);
    const global R_T *own_r = r + direction * GATES * units * units;
    const float4 f = functions[3 * direction], g = functions[3 * direction + 1];
    global float *own = state + group * 3 * units, *aside = own + 2 * units;
#ifdef LENGTHS_T
    const index_t length = clamp((long)lengths[sequence], 0L, (long)steps);
#else
    const index_t length = steps;
#endif
    EACH_UNIT {
        own[unit] = own[units + unit] = aside[unit] = 0;
#ifdef FIRST_H_T
        own[unit] = GET(FIRST_H, first_h, kept + unit);
#endif
#ifdef FIRST_C_T
        aside[unit] = GET(FIRST_C, first_c, kept + unit);
#endif
    }
    for (index_t step = 0; step < steps; step++) {
        const index_t time = step < length && direction >= first_reversed ? length - 1 - step : step;
        const index4 place = (index4)(time, direction, sequence, 0);
        const index_t now = flat(place, x_strides);
        const global float *h = own + (step & 1) * units;
        barrier(CLK_GLOBAL_MEM_FENCE);
#if RESETS_FIRST
        EACH_UNIT
            aside[unit] = GATE(BOTH(1), f) * h[unit];
        barrier(CLK_GLOBAL_MEM_FENCE);
#endif
        EACH_UNIT {
            float next = 0;
            if (step < length) {
                STEP;
                own[(~step & 1) * units + unit] = next;
            }
#ifdef Y_T
            PUT(Y, y, flat(place, y_strides) + unit, next);
#endif
        }
    }
    EACH_UNIT {
#ifdef LAST_H_T
        PUT(LAST_H, last_h, kept + unit, length ? own[(length & 1) * units + unit] : 0);
#endif
#ifdef LAST_C_T
        PUT(LAST_C, last_c, kept + unit, length ? aside[unit] : 0);
#endif
    }
}
