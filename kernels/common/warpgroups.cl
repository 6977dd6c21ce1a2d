// Hopper's wgmma, as intrinsics: four warps together multiply operands that stay in local memory. As with warps.cl,
// app/checker/builtins.py says what each does with memory.
//
// A panel is 64 lines by 64 halves of k, or 32 floats, as 64 rows of 8 chunks. Chunk c of row r lies at c ^ r % 8, and a
// panel starts on a multiple of 1,024 bytes. A row is a line if the operand is ALONG_K, or else a value of k.
//
//   GROUP_MULTIPLY(sums, a, b)   starts to add the product of one panel, and of the TILE_N / 64 from `b` on. A warp has
//                                16 rows of the result, which lie in its lanes as those of WARP_MULTIPLY do
//   GROUP_WAIT(sums, pending)    until at most 0 or 1 products are under way. Only then may their panels be overwritten
//   GROUP_PUBLISH()              comes between a work-item's copies and the barrier after which they are multiplied
//
// The checker sees each of the 128 work-items read its own share of each panel, and all the shares make up the whole.
//
// The OpenCL compiler refuses these instructions, so they are comments, which app/runtime/hopper.py then uncovers.
#define PANEL_CHUNKS 512
#define SUMS (TILE_N / 2)

// As words, since the checker's front end knows no constraint for floats.
typedef struct {
    uint words[SUMS];
} sums_t;

typedef struct {
    uint4 chunks[PANEL_CHUNKS / 128];
} share_t;

#define MEMBER ((uint)get_local_id(0) % 128)
#define SHARE_OF(first, panel) \
    (const local share_t *)(first) + (((panel) < TILE_N / 64 ? 128 * (panel) : 0) + MEMBER), (panel) < TILE_N / 64
#define SHARES(a, b) SHARE_OF(a, 0), SHARE_OF(b, 0), SHARE_OF(b, 1), SHARE_OF(b, 2), SHARE_OF(b, 3)
#define SHARE_PARAMETERS                                                                                           \
    const local share_t *a, bool wants_a, const local share_t *b, bool wants_first, const local share_t *second,   \
        bool wants_second, const local share_t *third, bool wants_third, const local share_t *fourth, bool wants_fourth
#define WANTS_B (wants_first + wants_second + wants_third + wants_fourth == TILE_N / 64)

#if NATIVE
#define OPEN_GROUPS
#define GROUP_MULTIPLY(sums, a, b) __fp_warp_group_multiply(SHARES(a, b), sums)
#define GROUP_WAIT __fp_warp_group_wait
#define GROUP_PUBLISH __fp_warp_group_publish

#define HOPPER "// sm_90a: "
#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)
#define FOUR(s, i) "+r"(s.words[i]), "+r"(s.words[i + 1]), "+r"(s.words[i + 2]), "+r"(s.words[i + 3])
#define SIXTEEN(s, i) FOUR(s, i), FOUR(s, i + 4), FOUR(s, i + 8), FOUR(s, i + 12)
#define OPERANDS_64(s) SIXTEEN(s, 0), SIXTEEN(s, 16)
#define OPERANDS_128(s) OPERANDS_64(s), SIXTEEN(s, 32), SIXTEEN(s, 48)
#define OPERANDS_192(s) OPERANDS_128(s), SIXTEEN(s, 64), SIXTEEN(s, 80)
#define OPERANDS_256(s) OPERANDS_192(s), SIXTEEN(s, 96), SIXTEEN(s, 112)
#define REGISTERS_64 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, " \
    "%23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_128 REGISTERS_64 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_192 REGISTERS_128 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, " \
    "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_256 REGISTERS_192 ", " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, " \
    "%114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define DESCRIPTORS_64 "%32, %33"
#define DESCRIPTORS_128 "%64, %65"
#define DESCRIPTORS_192 "%96, %97"
#define DESCRIPTORS_256 "%128, %129"
#define TRANSPOSED_0 "1"
#define TRANSPOSED_1 "0"
#if TF32
#define DEPTH_AND_TYPES "k8.f32.tf32.tf32 "
#define TRANSPOSITIONS
#else
#define DEPTH_AND_TYPES "k16.f32.f16.f16 "
#define TRANSPOSITIONS ", " PASTE(TRANSPOSED_, A_ALONG_K) ", " PASTE(TRANSPOSED_, B_ALONG_K)
#endif

// Its address; the strides between panels and between sets of 8 rows, in chunks; and the swizzle of 128 bytes.
INTRINSIC ulong __fp_warp_group_descriptor(uint address)
{
    return 1ul << 62 | 64ul << 32 | (uint)PANEL_CHUNKS << 16 | (address >> 4 & 0x3fff);
}

INTRINSIC sums_t __fp_warp_group_multiply(SHARE_PARAMETERS, sums_t sums)
{
    // A group's local memory starts at 0.
    const ulong left = __fp_warp_group_descriptor(wants_a ? (uint)(size_t)(a - MEMBER) : 0);
    const ulong right = __fp_warp_group_descriptor(WANTS_B ? (uint)(size_t)(b - MEMBER) : 0);
    __asm__ volatile(HOPPER "wgmma.fence.sync.aligned;" : PASTE(OPERANDS_, TILE_N)(sums) : : "memory");
    EACH(slice, 4)
    __asm__ volatile(HOPPER "wgmma.mma_async.sync.aligned.m64n" TEXT(TILE_N) DEPTH_AND_TYPES
                     "{" PASTE(REGISTERS_, TILE_N) "}, " PASTE(DESCRIPTORS_, TILE_N) ", 1, 1, 1" TRANSPOSITIONS ";"
                     : PASTE(OPERANDS_, TILE_N)(sums)
                     : "l"(left + slice * (A_ALONG_K ? 2 : 128)), "l"(right + slice * (B_ALONG_K ? 2 : 128)) : "memory");
    __asm__ volatile(HOPPER "wgmma.commit_group.sync.aligned;" : : : "memory");
    return sums;
}

INTRINSIC sums_t __fp_warp_group_wait(sums_t sums, uint pending)
{
    if (pending)
        __asm__ volatile(HOPPER "wgmma.wait_group.sync.aligned 1;" : PASTE(OPERANDS_, TILE_N)(sums) : : "memory");
    else
        __asm__ volatile(HOPPER "wgmma.wait_group.sync.aligned 0;" : PASTE(OPERANDS_, TILE_N)(sums) : : "memory");
    return sums;
}

INTRINSIC void __fp_warp_group_publish(void) { __asm__ volatile(HOPPER "fence.proxy.async.shared::cta;" : : : "memory"); }
#else
// A product reads its panels as late as it may, so that a wait that is missing gives a wrong result.
typedef struct {
    ulong panels[2][2];
    uint started, done;
} products_t;

#define OPEN_GROUPS      \
    products_t products; \
    products.started = products.done = 0;
#define GROUP_MULTIPLY(sums, a, b) __fp_warp_group_multiply(SHARES(a, b), sums, &products)
#define GROUP_WAIT(sums, pending) __fp_warp_group_wait(sums, pending, &products)
#define GROUP_PUBLISH()

INTRINSIC sums_t __fp_warp_group_multiply(SHARE_PARAMETERS, sums_t sums, products_t *products)
{
    if (wants_a && WANTS_B) {
        products->panels[products->started % 2][0] = (size_t)(a - MEMBER);
        products->panels[products->started++ % 2][1] = (size_t)(b - MEMBER);
    }
    return sums;
}

INTRINSIC float __fp_warp_group_element(ulong panels, uint line, uint k, bool along_k)
{
    const uint row = along_k ? line % 64 : k, column = along_k ? k : line % 64;
    const uint chunk = line / 64 * PANEL_CHUNKS + row * 8 + (column / PER_CHUNK ^ row % 8);
#if TF32
    return as_float(((const local uint *)(size_t)panels)[chunk * 4 + column % 4] & ~0x1fffu);
#else
    return vload_half(chunk * 8 + column % 8, (const local half *)(size_t)panels);
#endif
}

INTRINSIC sums_t __fp_warp_group_wait(sums_t sums, uint pending, products_t *products)
{
    for (; products->done + pending < products->started; products->done++) {
        const ulong a = products->panels[products->done % 2][0], b = products->panels[products->done % 2][1];
#pragma unroll 1
        for (uint i = 0; i < SUMS; i++) {
            const uint m = MEMBER / 32 * 16 + MEMBER % 32 / 4 + i / 2 % 2 * 8, n = i / 4 * 8 + MEMBER % 4 * 2 + i % 2;
            float sum = as_float(sums.words[i]);
#pragma unroll 1
            for (uint k = 0; k < 8 * PER_CHUNK; k++)
                sum += __fp_warp_group_element(a, m, k, A_ALONG_K) * __fp_warp_group_element(b, n, k, B_ALONG_K);
            sums.words[i] = as_uint(sum);
        }
    }
    return sums;
}
#endif
