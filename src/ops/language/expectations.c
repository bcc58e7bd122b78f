// Python code that was recorded for one call may serve other sizes too, as long as it would have
// done the same with them. Wherever it took a decision on a size, its Graph has an *expectation*.
// The trace checks those, so a warm call pays nothing for them, and a call that breaks one is a
// misfit: the caller must record the code again. trace.c sees to it that nothing has happened yet.
#include "ops/language/plain_values.h"

#include <inttypes.h>

static Value lower_expect(Builder *b, const Call *c) {
    if (decide_truth(b, operand(c, "found")) != bool_argument(b, c, "expected"))
        fail(TENON_ERROR_MISFIT, "the code would take another branch");
    return (Value){0};
}

static Value lower_expect_each(Builder *b, const Call *c) {
    Ints found = ints_argument(b, c, "found");
    Ints expected = ints_argument(b, c, "expected");
    if (found.count != expected.count)
        fail(TENON_ERROR_MISFIT, "there are %d numbers, and the code was recorded for %d",
             found.count, expected.count);
    for (int i = 0; i < found.count; i++)
        if (expected.items[i] >= 0 && found.items[i] != expected.items[i])
            fail(TENON_ERROR_MISFIT, "the code was recorded for a size or stride of %" PRId64,
                 expected.items[i]);
    return (Value){0};
}

// clang-format off
const Operator EXPECTATION_OPERATORS[] = {
    {"python::expect(bool found, bool expected)", .lower_value = lower_expect},
    // A negative number expects nothing of its item.
    {"python::expect(int[] found, int[] expected)", .lower_value = lower_expect_each},
    // It comes before the first operator with an effect, or else at the end.
    {"python::commit()", .lower_value = lower_none},
    {0},
};
// clang-format on
