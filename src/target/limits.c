// This is plain C, so that it adds no kernel to compile or to bundle, and is the same under the
// interpreter. It reads what a kernel has just left in the cache.
#include "target/limits.h"

#include "base/inlined.h"
#include "base/parallel.h"
#include "os/cpus.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

const Status OUT_OF_RANGE = 100;

enum { LANES = 8, AT_ONCE = 4 * LANES, TASK_ELEMENTS = 1 << 13 };

typedef int32_t Lanes __attribute__((vector_size(LANES * sizeof(int32_t)), aligned(4), may_alias));

// Without their signs, floats are ordered as their bits are, with NaNs last. So one is too large if
// taking its bits from the highest that are allowed leaves less than nothing.
INLINED bool scan_floats(const float *x, const float *end, float limit) {
    int32_t highest;
    memcpy(&highest, &(float){nextafterf(limit, 0)}, sizeof highest);
    Lanes left = {0};
    for (; end - x >= AT_ONCE; x += AT_ONCE) {
        const Lanes *bits = (const Lanes *)x;
        left |= ((highest - (bits[0] & INT32_MAX)) | (highest - (bits[1] & INT32_MAX))) |
                ((highest - (bits[2] & INT32_MAX)) | (highest - (bits[3] & INT32_MAX)));
    }
    while (x < end && fabsf(*x) < limit)
        x++;
    int32_t all = 0;
    for (int lane = 0; lane < LANES; lane++)
        all |= left[lane];
    return x == end && all >= 0;
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static bool scan_with_avx2(const float *x, const float *end,
                                                           float limit) {
    return scan_floats(x, end, limit);
}
#endif

static bool floats_are_below(const float *x, const float *end, float limit) {
#if defined(__x86_64__)
    if (cpu_has_avx2_and_fma())
        return scan_with_avx2(x, end, limit);
#endif
    return scan_floats(x, end, limit);
}

// Only weights are ever these, so speed matters little.
static bool doubles_are_below(const double *x, const double *end, double limit) {
    while (x < end && fabs(*x) < limit)
        x++;
    return x == end;
}

bool limit_holds(Limit limit, const void *elements) {
    const float *floats = elements;
    const double *doubles = elements;
    return limit.dtype == TENON_FLOAT32
               ? floats_are_below(floats, floats + limit.count, (float)limit.magnitude)
               : doubles_are_below(doubles, doubles + limit.count, limit.magnitude);
}

typedef struct Scan {
    Limit limit;
    const char *elements;
    atomic_bool *has_failed;
} Scan;

static void scan_some(int64_t first, int64_t last, char *scratch, const void *context) {
    (void)scratch;
    const Scan *s = context;
    int64_t start = first * TASK_ELEMENTS;
    Limit part = s->limit;
    part.count = min_int(last * TASK_ELEMENTS, s->limit.count) - start;
    if (!limit_holds(part, s->elements + start * dtype_size(part.dtype)))
        *s->has_failed = true;
}

Status limit_check(Limit limit, const void *elements) {
    atomic_bool has_failed = false;
    Tasks tasks = {scan_some, &(Scan){limit, elements, &has_failed},
                   divide_up(limit.count, TASK_ELEMENTS), .cycles = (double)TASK_ELEMENTS / LANES};
    Status status = share_tasks(&tasks);
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): it is no public status
    return has_failed ? OUT_OF_RANGE : status;
}
