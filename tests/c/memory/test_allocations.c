// A warm call allocates at most its outputs. The linker sends the library's allocations through
// here.
#include "support.h"

#include <stdatomic.h>

static atomic_int allocations;

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define COUNTED(Result, name, parameters, arguments)                                               \
    Result __real_##name parameters;                                                               \
    Result __wrap_##name parameters;                                                               \
    Result __wrap_##name parameters {                                                              \
        allocations++;                                                                             \
        return __real_##name arguments;                                                            \
    }

COUNTED(void *, malloc, (size_t bytes), (bytes))
COUNTED(void *, calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(void *, realloc, (void *memory, size_t bytes), (memory, bytes))
COUNTED(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
COUNTED(int, posix_memalign, (void **memory, size_t alignment, size_t bytes),
        (memory, alignment, bytes))

// It allocates inside the C library, where the linker cannot see.
typedef int (*Compare)(const void *, const void *);
void __real_qsort(void *items, size_t count, size_t bytes, Compare compare);
void __wrap_qsort(void *items, size_t count, size_t bytes, Compare compare);
void __wrap_qsort(void *items, size_t count, size_t bytes, Compare compare) {
    allocations++;
    __real_qsort(items, count, bytes, compare);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

// Two tensors are new. The rest of the result is views, an input and containers.
static const char NORMALISED[] =
    "graph(%x : Tensor, %cache : Tensor):\n"
    "  %zero : int = prim::Constant[value=0]()\n"
    "  %one : int = prim::Constant[value=1]()\n"
    "  %columns : Tensor = aten::softmax(%x, %zero)\n"
    "  %rows : Tensor = aten::softmax(%columns, %one)\n"
    "  %again : Tensor = aten::softmax(%rows, %zero)\n"
    "  %sum : Tensor = aten::sum(%again)\n"
    "  %written : Tensor = aten::add_(%cache, %sum)\n"
    "  %row : Tensor = aten::select(%again, %zero, %one)\n"
    "  %list : Tensor[] = prim::ListConstruct(%row, %written)\n"
    "  %pair : (Tensor[], Tensor) = prim::TupleConstruct(%list, %sum)\n"
    "  return (%again, %pair)\n";

// Binds every tensor afresh, as a caller with new data does.
static void rebind(Run run, float *data[], int rows) {
    assert_ok(tenon_value_set_tensor(tenon_instance_argument(run.instance, 0), TENON_FLOAT32,
                                     SIZES(rows, 256), NULL, data[0], NULL, NULL));
    assert_ok(tenon_value_set_tensor(tenon_instance_argument(run.instance, 1), TENON_FLOAT32,
                                     SIZES(4), NULL, data[1], NULL, NULL));
}

// The first call compiles, and the second is the first to find results to replace.
static int count_in_warm_calls(Run run, float *data[], int rows, int calls) {
    for (int call = -2; call < calls; call++) {
        if (call == 0)
            allocations = 0;
        if (data)
            rebind(run, data, rows);
        assert_ok(tenon_instance_run(run.instance));
    }
    return allocations;
}

static float input[512 * 256];
static float cache[4];

static void small_and_large_results_take_the_memory_of_the_last(void **state) {
    (void)state;
    Run run = run_open(NORMALISED);
    // The larger one runs on threads.
    for (int rows = 2; rows <= 512; rows *= 256) {
        assert_int_equal(count_in_warm_calls(run, (float *[]){input, cache}, rows, 5), 0);
        assert_true(run_counting(run) >= 4);
    }
    run_close(run);
}

static tenon_status supply(void *context, tenon_value *tensor, tenon_device device,
                           tenon_dtype dtype, int rank, const int64_t *sizes,
                           const int64_t *strides) {
    static float matrix[8 * 256];
    static float number;
    (void)context;
    (void)device;
    return tenon_value_set_tensor(tensor, dtype, rank, sizes, strides, rank ? matrix : &number,
                                  NULL, NULL);
}

static void nothing_is_allocated_if_the_caller_supplies_the_results(void **state) {
    (void)state;
    Run run = run_open(NORMALISED);
    tenon_instance_set_allocator(run.instance, supply, NULL);
    assert_int_equal(count_in_warm_calls(run, (float *[]){input, cache}, 8, 5), 0);
    run_close(run);
}

static void nothing_is_allocated_for_a_result_with_a_buffer(void **state) {
    (void)state;
    static float buffer[8 * 256];
    Run run = run_open(NORMALISED);
    tenon_value *output = NULL;
    assert_ok(tenon_value_create(&output));
    // Results 1 and 2 are a view and an input, which are never allocated.
    assert_ok(tenon_value_set_tensor(output, TENON_FLOAT32, 0, NULL, NULL, buffer, NULL, NULL));
    assert_ok(tenon_instance_set_output(run.instance, 3, output));
    assert_int_equal(count_in_warm_calls(run, (float *[]){input, cache}, 8, 5), 5);
    run_close(run);

    run = run_open("graph(%x : Tensor, %unused : Tensor):\n"
                   "  %y : Tensor = aten::relu(%x)\n"
                   "  return (%y)\n");
    assert_ok(
        tenon_value_set_tensor(output, TENON_FLOAT32, SIZES(8, 256), NULL, buffer, NULL, NULL));
    assert_ok(tenon_instance_set_output(run.instance, 0, output));
    assert_int_equal(count_in_warm_calls(run, (float *[]){input, cache}, 8, 5), 0);
    tenon_value_destroy(output);
    run_close(run);
}

static const char LAYERS[] = "graph(%x : Tensor, %frozen : Tensor, %live : Tensor):\n"
                             "  %none : NoneType = prim::Constant()\n"
                             "  %first : Tensor = aten::linear(%x, %frozen, %none)\n"
                             "  %hidden : Tensor = aten::relu(%first)\n"
                             "  %second : Tensor = aten::linear(%hidden, %live, %none)\n"
                             "  return (%second)\n";

// A thread allocates its scratch memory with its first task. A worker of the pool that wakes late
// may get none until the counted calls, so the caller runs them all.
static void products_allocate_nothing_to_pack_their_weights(void **state) {
    (void)state;
    static int jobs;
    tenon_set_parallel_for(run_backwards, &jobs);
    Run run = {0};
    tenon_value *weight = NULL;
    assert_ok(tenon_model_parse(LAYERS, sizeof LAYERS - 1, NULL, NULL, &run.model));
    assert_ok(tenon_value_create(&weight));
    assert_ok(
        tenon_value_set_tensor(weight, TENON_FLOAT32, SIZES(256, 256), NULL, input, NULL, NULL));
    assert_ok(tenon_model_freeze_input(run.model, 1, weight));
    assert_ok(tenon_instance_create(run.model, &run.instance));
    tenon_value_destroy(weight);
    bind_counting(run, 2, SIZES(96, 256));
    for (int rows = 1; rows <= 64; rows *= 64) {
        bind_counting(run, 0, SIZES(rows, 256));
        assert_int_equal(count_in_warm_calls(run, NULL, rows, 5), rows == 1 ? 0 : 5);
    }
    run_close(run);
    tenon_set_parallel_for(NULL, NULL);
}

int main(void) {
    tenon_set_thread_count(2);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_and_large_results_take_the_memory_of_the_last),
        cmocka_unit_test(nothing_is_allocated_if_the_caller_supplies_the_results),
        cmocka_unit_test(nothing_is_allocated_for_a_result_with_a_buffer),
        cmocka_unit_test(products_allocate_nothing_to_pack_their_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
