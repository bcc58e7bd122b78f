// This is plain C, so that it adds no kernel to compile or to bundle, and is the same under the
// interpreter. It reads what a kernel has just left in the cache.
#include "run/link/limits.h"

#include "base/parallel.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

const Status OUT_OF_RANGE = 100;

enum { LANES = 4, AT_ONCE = 4 * LANES, TASK_ELEMENTS = 1 << 13 };

typedef int32_t Lanes __attribute__((vector_size(LANES * sizeof(int32_t))));

// Without their signs, floats are ordered as their bits are, with NaNs last.
static Lanes are_above(const float *x, int32_t highest) {
    Lanes bits;
    memcpy(&bits, x, sizeof bits);
    return (bits & INT32_MAX) > highest;
}

static bool floats_are_below(const float *x, const float *end, float limit) {
    int32_t highest;
    memcpy(&highest, &(float){nextafterf(limit, 0)}, sizeof highest);
    Lanes above = {0};
    for (; end - x >= AT_ONCE; x += AT_ONCE)
        above |= are_above(x, highest) | are_above(x + 4, highest) | are_above(x + 8, highest) |
                 are_above(x + 12, highest);
    while (x < end && fabsf(*x) < limit)
        x++;
    return x == end && !(above[0] | above[1] | above[2] | above[3]);
}

// Only weights are ever these, so speed matters little.
static bool doubles_are_below(const double *x, const double *end, double limit) {
    while (x < end && fabs(*x) < limit)
        x++;
    return x == end;
}

typedef struct Scan {
    Limit limit;
    const void *elements;
    atomic_bool *has_failed;
} Scan;

static void scan_some(int64_t first, int64_t last, char *scratch, const void *context) {
    (void)scratch;
    const Scan *s = context;
    const float *floats = s->elements;
    const double *doubles = s->elements;
    int64_t start = first * TASK_ELEMENTS;
    int64_t end = min_int(last * TASK_ELEMENTS, s->limit.count);
    if (s->limit.dtype == TENON_FLOAT32
            ? !floats_are_below(floats + start, floats + end, (float)s->limit.magnitude)
            : !doubles_are_below(doubles + start, doubles + end, s->limit.magnitude))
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
