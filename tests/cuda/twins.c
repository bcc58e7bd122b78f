#include "twins.h"

#include "base/datum/datum.h"
#include "base/element/dtype.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Twins twins_open_with(const char *graph, tenon_option option, int64_t value) {
    return (Twins){run_open_with(graph, option, value),
                   run_open_with(graph, TENON_OPTION_INTERPRET, 1)};
}

Twins twins_open(const char *graph) {
    return twins_open_with(graph, TENON_OPTION_STRICT, 1);
}

void twins_close(Twins t) {
    run_close(t.tested);
    run_close(t.reference);
}

// ---- Memory ----

// In elements, of the one that has this place in row-major order.
static int64_t offset_of(const tenon_value *tensor, int64_t place) {
    int64_t offset = 0;
    for (int d = tenon_value_rank(tensor) - 1; d >= 0; d--) {
        offset += place % tenon_value_sizes(tensor)[d] * tenon_value_strides(tensor)[d];
        place /= tenon_value_sizes(tensor)[d];
    }
    return offset;
}

size_t bytes_spanned(const tenon_value *tensor) {
    int64_t count = (int64_t)tenon_value_count(tensor);
    size_t elements = count ? (size_t)offset_of(tensor, count - 1) + 1 : 0;
    return elements * tenon_dtype_size(tenon_value_dtype(tensor));
}

// A caller must keep its memory until the work that uses it is done.
static void release(void *address) {
    stand_in_synchronize();
    stand_in_free((uintptr_t)address);
}

void set_on_device(tenon_value *value, tenon_device device, tenon_dtype dtype, int rank,
                   const int64_t *sizes, const int64_t *strides, int skew) {
    assert_ok(datum_set_unplaced(value, dtype, rank, sizes, strides));
    size_t skipped = (size_t)skew * tenon_dtype_size(dtype);
    size_t bytes = skipped + bytes_spanned(value);
    if (bytes) {
        uint64_t address = stand_in_allocate(device - GPU_0, bytes);
        assert_true(address);
        assert_ok(tenon_value_set_tensor(value, dtype, rank, sizes, strides,
                                         (void *)(address + skipped), (void *)address, release));
    }
    assert_ok(tenon_value_set_device(value, device));
}

void *read_memory(Arena *arena, const tenon_value *tensor) {
    size_t bytes = bytes_spanned(tensor);
    void *copy = arena_alloc(arena, bytes);
    if (tenon_value_device(tensor) != TENON_CPU)
        assert_int_equal(stand_in_read(copy, (uintptr_t)tenon_value_data(tensor), bytes), 0);
    else if (bytes)
        memcpy(copy, tenon_value_data(tensor), bytes);
    return copy;
}

// ---- Arguments ----

void copy_argument(Twins t, size_t input, tenon_device device, int skew) {
    const tenon_value *from = tenon_instance_argument(t.reference.instance, input);
    tenon_value *to = tenon_instance_argument(t.tested.instance, input);
    tenon_dtype dtype = tenon_value_dtype(from);
    size_t bytes = bytes_spanned(from);
    if (device == TENON_CPU) {
        assert_ok(tenon_value_set_empty(to, dtype, tenon_value_rank(from), tenon_value_sizes(from),
                                        NULL));
        memcpy(tenon_value_data(to), tenon_value_data(from), bytes);
        return;
    }
    set_on_device(to, device, dtype, tenon_value_rank(from), tenon_value_sizes(from), NULL, skew);
    assert_int_equal(stand_in_write((uintptr_t)tenon_value_data(to), tenon_value_data(from), bytes),
                     0);
}

// From `least` to below `limit`, and different at each call.
static void fill_reference(Twins t, size_t input, tenon_dtype dtype, int64_t least, int64_t limit,
                           int rank, const int64_t *sizes) {
    static uint64_t state;
    tenon_value *value = tenon_instance_argument(t.reference.instance, input);
    assert_ok(tenon_value_set_empty(value, dtype, rank, sizes, NULL));
    int64_t count = (int64_t)tenon_value_count(value);
    for (int64_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        scalar_store(dtype, tenon_value_data(value), i,
                     scalar_from_int(dtype, least + (int64_t)(state >> 33) % (limit - least)));
    }
}

void bind_tensor(Twins t, size_t input, tenon_device device, tenon_dtype dtype, int rank,
                 const int64_t *sizes) {
    fill_reference(t, input, dtype, -7, 8, rank, sizes);
    copy_argument(t, input, device, 0);
}

void bind_floats(Twins t, size_t input, tenon_device device, int rank, const int64_t *sizes) {
    bind_tensor(t, input, device, TENON_FLOAT32, rank, sizes);
}

void bind_indices(Twins t, size_t input, tenon_device device, int64_t limit, int rank,
                  const int64_t *sizes) {
    fill_reference(t, input, TENON_INT64, 0, limit, rank, sizes);
    copy_argument(t, input, device, 0);
}

// ---- Comparing ----

static double element_of(const tenon_value *tensor, const void *memory, int64_t place) {
    tenon_dtype dtype = tenon_value_dtype(tensor);
    return scalar_to_double(dtype, scalar_load(dtype, memory, offset_of(tensor, place)));
}

static void assert_same(const char *role, size_t index, const tenon_value *got,
                        const tenon_value *expected, double tolerance) {
    assert_int_equal(tenon_value_kind(got), tenon_value_kind(expected));
    assert_int_equal(tenon_value_int(got), tenon_value_int(expected));
    assert_true(tenon_value_float(got) == tenon_value_float(expected));
    if (tenon_value_kind(got) != TENON_KIND_TENSOR)
        return;
    assert_int_equal(tenon_value_dtype(got), tenon_value_dtype(expected));
    assert_int_equal(tenon_value_rank(got), tenon_value_rank(expected));
    for (int d = 0; d < tenon_value_rank(got); d++)
        assert_int_equal(tenon_value_sizes(got)[d], tenon_value_sizes(expected)[d]);
    Arena arena = {0};
    const void *memory = read_memory(&arena, got);
    for (int64_t i = 0; i < (int64_t)tenon_value_count(got); i++) {
        double a = element_of(got, memory, i);
        double b = element_of(expected, tenon_value_data(expected), i);
        if (a != b && !(fabs(a - b) <= tolerance))
            fail_msg("%s %zu: element %d is %.17g, not %.17g", role, index, (int)i, a, b);
    }
    arena_free(&arena);
}

const tenon_value *result_of(Twins t, size_t output) {
    return tenon_instance_result(t.tested.instance, output);
}

void assert_reference_agrees(Twins t, double tolerance) {
    assert_ok(tenon_synchronize());
    assert_ok(tenon_instance_run(t.reference.instance));
    for (size_t i = 0; i < tenon_model_output_count(t.tested.model); i++)
        assert_same("result", i, result_of(t, i), tenon_instance_result(t.reference.instance, i),
                    tolerance);
    for (size_t i = 0; i < tenon_model_input_count(t.tested.model); i++)
        assert_same("argument", i, tenon_instance_argument(t.tested.instance, i),
                    tenon_instance_argument(t.reference.instance, i), 0);
}

int64_t assert_twins_agree(Twins t) {
    int64_t launches = run_counting(t.tested);
    assert_reference_agrees(t, 0);
    return launches;
}

void assert_explains(Twins t, const char *part) {
    char *text = NULL;
    assert_ok(tenon_instance_explain(t.tested.instance, TENON_DETAIL_CODE, &text));
    assert_contains(text, part);
    tenon_text_free(text);
}

// The figure is -1 where the real NVRTC has been turned off.
void assert_no_spills(void) {
    const char *mode = getenv("STAND_IN_COMPILE");
    int expected = mode && !strcmp(mode, "none") ? -1 : 0;
    for (int age = 0; age < stand_in_launches(); age++)
        if (stand_in_launch(age)->spill_bytes != expected)
            fail_msg("%s spills %d bytes", stand_in_launch(age)->kernel,
                     stand_in_launch(age)->spill_bytes);
}
