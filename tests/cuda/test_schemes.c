// One case for each way in which a kernel's points are dealt out to threads (scheme.h). No size is
// a multiple of a vector, a warp or a tile.
#include "twins.h"

#include "base/element/dtype.h"

#include <stdlib.h>
#include <string.h>

// What only that mapping's source has.
#define COLUMNS "member = threadIdx.x / TEAMS"
#define ROWS "member = threadIdx.x % TEAM"
#define TILES "[column][row]"
#define SCAN "= running_total("
#define ATOMIC "atomicAdd("

enum { ORDERS = 8 }; // of lanes, warps and blocks: each forwards or backwards

// Some launch has this in its source, and teams of a size in this range.
static void assert_launched(const char *mark, int least_team, int most_team) {
    for (int age = 0; age < stand_in_launches(); age++) {
        const char *source = stand_in_launch(age)->source;
        long team = strtol(strstr(source, "TEAM = ") + strlen("TEAM = "), NULL, 10);
        if (strstr(source, mark) && team >= least_team && team <= most_team)
            return;
    }
    fail_msg("no kernel has \"%s\" and teams of %d to %d. The last is:\n%s", mark, least_team,
             most_team, stand_in_launch(0)->source);
}

// Sums of these depend on their order.
static void make_floats_inexact(Twins t) {
    for (size_t input = 0; input < tenon_model_input_count(t.reference.model); input++) {
        const tenon_value *tensor = tenon_instance_argument(t.reference.instance, input);
        DType dtype = tenon_value_dtype(tensor);
        void *data = tenon_value_data(tensor);
        int64_t floats = dtype_is_float(dtype) ? (int64_t)tenon_value_count(tensor) : 0;
        for (int64_t i = 0; i < floats; i++) {
            double whole = scalar_to_double(dtype, scalar_load(dtype, data, i));
            scalar_store(dtype, data, i, scalar_from_double(dtype, whole / (double)(3 + i % 97)));
        }
        copy_argument(t, input, tenon_value_device(result_of(t, 0)), 0);
    }
}

static void assert_agrees_in_any_order(Twins t) {
    assert_twins_agree(t);
    stand_in_set_seed(ORDERS - 1);
    assert_twins_agree(t);
    assert_no_spills();
}

// Closes the twins.
static void assert_right_and_deterministic(Twins t) {
    assert_agrees_in_any_order(t);
    make_floats_inexact(t);
    Arena arena = {0};
    const void *first = NULL;
    for (unsigned seed = 0; seed < ORDERS; seed++) {
        stand_in_set_seed(seed);
        assert_ok(tenon_instance_run(t.tested.instance));
        assert_ok(tenon_synchronize());
        const void *bits = read_memory(&arena, result_of(t, 0));
        first = first ? first : bits;
        assert_memory_equal(bits, first, bytes_spanned(result_of(t, 0)));
    }
    arena_free(&arena);
    twins_close(t);
}

static void check(const char *graph, tenon_dtype dtype, int rank, const int64_t *sizes) {
    Twins t = twins_open(graph);
    bind_tensor(t, 0, GPU_0, dtype, rank, sizes);
    assert_right_and_deterministic(t);
}

// ---- Pointwise work ----

static void threads_take_vectors_of_broadcast_operands(void) {
    Twins t = twins_open(MULTIPLY_ADD);
    bind_tensor(t, 0, GPU_0, TENON_FLOAT16, SIZES(37, 1, 67));
    bind_floats(t, 1, GPU_0, SIZES(5, 1));
    assert_right_and_deterministic(t);
    assert_launched(COLUMNS, 1, 1);
}

static void a_last_vector_may_be_short(void) {
    check(GRAPH("%x", "%y = aten::mul(%x, %x)\nreturn (%y)"), TENON_BFLOAT16, SIZES(4099));
    assert_launched("WIDTH = 8", 1, 1);
}

static void a_transpose_goes_through_tiles(void) {
    Twins t = twins_open(GRAPH("%x, %y", "%turned = aten::transpose(%y, %1, %2)\n"
                                         "%z = aten::mul(%x, %turned)\n"
                                         "return (%z)"));
    bind_floats(t, 0, GPU_0, SIZES(3, 45, 67));
    bind_tensor(t, 1, GPU_0, TENON_FLOAT16, SIZES(3, 67, 45));
    assert_right_and_deterministic(t);
    assert_launched(TILES, 1, 1);
}

// ---- Reductions ----

// Three stages, like a softmax, but exact.
#define NORMALISE(along)                                                                           \
    GRAPH("%x", "%peak = aten::amax(%x, " along ", %true)\n"                                       \
                "%below = aten::sub(%peak, %x)\n"                                                  \
                "%total = aten::sum(%below, " along ", %true)\n"                                   \
                "%y = aten::add(%below, %total)\n"                                                 \
                "return (%y)")

static void part_of_a_warp_takes_a_short_row(void) {
    check(NORMALISE("%along_1"), TENON_FLOAT32, SIZES(131, 7));
    assert_launched(ROWS, 2, 16);
}

static void a_warp_takes_a_row(void) {
    check(NORMALISE("%along_1"), TENON_FLOAT64, SIZES(37, 29));
    assert_launched(ROWS, 32, 32);
}

static void a_block_keeps_a_long_row_in_registers(void) {
    check(NORMALISE("%along_1"), TENON_FLOAT32, SIZES(3, 1031));
    assert_launched(ROWS, 64, 1024);
    assert_launched("[trip][l]", 64, 1024);
}

static void a_block_reads_a_very_long_row_again(void) {
    check(NORMALISE("%along_1"), TENON_FLOAT32, SIZES(2, 9001));
    assert_launched(ROWS, 64, 1024);
    assert_null(strstr(stand_in_launch(0)->source, "[trip][l]"));
}

static void a_row_may_end_in_a_short_vector(void) {
    Twins t = twins_open(GRAPH("%x", "%end : int = prim::Constant[value=-3]()\n"
                                     "%part = aten::slice(%x, %1, %0, %end)\n"
                                     "%y = aten::sum(%part, %along_1)\n"
                                     "return (%y)"));
    bind_tensor(t, 0, GPU_1, TENON_FLOAT16, SIZES(5, 1032));
    assert_right_and_deterministic(t);
    assert_launched(ROWS, 2, 1024);
    assert_launched("WIDTH = 8", 2, 1024);
}

static void a_thread_takes_a_short_column(void) {
    check(NORMALISE("%along_0"), TENON_FLOAT32, SIZES(5, 301));
    assert_launched(COLUMNS, 1, 1);
}

static void a_team_takes_long_columns(void) {
    check(NORMALISE("%along_0"), TENON_FLOAT32, SIZES(131, 67));
    assert_launched(COLUMNS, 2, 1024);
}

static void a_team_finds_the_first_of_equal_maxima(void) {
    check(GRAPH("%x", "%y = aten::argmax(%x, %1)\nreturn (%y)"), TENON_FLOAT32, SIZES(5, 301));
    assert_launched(ROWS, 2, 1024);
}

static void assert_takes_two_steps(const char *graph, int rank, const int64_t *sizes) {
    Twins t = twins_open(graph);
    bind_floats(t, 0, GPU_0, rank, sizes);
    assert_in_range(run_counting(t.tested), 2, 3);
    assert_right_and_deterministic(t);
    for (int age = 0; age < stand_in_launches(); age++)
        assert_null(strstr(stand_in_launch(age)->source, ATOMIC));
}

static void a_full_reduction_takes_two_steps(void) {
    assert_takes_two_steps(GRAPH("%x", "%y = aten::sum(%x)\nreturn (%y)"), SIZES(40009));
    assert_launched(ROWS, 64, 1024);
}

static void very_long_columns_take_two_steps(void) {
    assert_takes_two_steps(GRAPH("%x", "%y = aten::sum(%x, %along_0)\nreturn (%y)"),
                           SIZES(1201, 37));
    assert_launched(COLUMNS, 2, 1024);
}

// ---- Scans and scatters ----

static void a_warp_scans_a_row(void) {
    check(GRAPH("%x", "%y = aten::cumsum(%x, %1)\nreturn (%y)"), TENON_FLOAT32, SIZES(11, 131));
    assert_launched(SCAN, 32, 32);
}

static void a_thread_scans_a_short_column(void) {
    check(GRAPH("%x", "%y = aten::cumsum(%x, %0)\nreturn (%y)"), TENON_FLOAT32, SIZES(11, 301));
    assert_launched(COLUMNS, 1, 1);
}

// Each row has many more indices than places.
static Twins open_scatter(const char *graph, tenon_dtype dtype) {
    Twins t = twins_open(graph);
    bind_tensor(t, 0, GPU_0, dtype, SIZES(5, 13));
    bind_indices(t, 1, GPU_0, 13, SIZES(5, 131));
    bind_tensor(t, 2, GPU_0, dtype, SIZES(5, 131));
    return t;
}

static const char SCATTER_ADD[] =
    GRAPH("%x, %index, %source", "%y = aten::scatter_add(%x, %1, %index, %source)\nreturn (%y)");

static void the_last_write_of_a_scatter_wins(void) {
    assert_right_and_deterministic(open_scatter(
        GRAPH("%x, %index, %source", "%y = aten::scatter(%x, %1, %index, %source)\nreturn (%y)"),
        TENON_FLOAT32));
    assert_launched(COLUMNS, 1, 1);
}

static void a_scatter_adds_narrow_elements_in_order(void) {
    assert_right_and_deterministic(open_scatter(SCATTER_ADD, TENON_INT16));
    assert_null(strstr(stand_in_launch(0)->source, ATOMIC));
}

// The order of atomic additions is not fixed, so only exact sums are compared.
static void a_scatter_with_few_rows_adds_atomically(void) {
    static const tenon_dtype DTYPES[] = {TENON_FLOAT32, TENON_FLOAT64, TENON_INT32, TENON_INT64};
    for (int i = 0; i < COUNT_OF(DTYPES); i++) {
        Twins t = open_scatter(SCATTER_ADD, DTYPES[i]);
        assert_agrees_in_any_order(t);
        assert_contains(stand_in_launch(0)->source, ATOMIC);
        twins_close(t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(threads_take_vectors_of_broadcast_operands),
        gpu_test(a_last_vector_may_be_short),
        gpu_test(a_transpose_goes_through_tiles),
        gpu_test(part_of_a_warp_takes_a_short_row),
        gpu_test(a_warp_takes_a_row),
        gpu_test(a_block_keeps_a_long_row_in_registers),
        gpu_test(a_block_reads_a_very_long_row_again),
        gpu_test(a_row_may_end_in_a_short_vector),
        gpu_test(a_thread_takes_a_short_column),
        gpu_test(a_team_takes_long_columns),
        gpu_test(a_team_finds_the_first_of_equal_maxima),
        gpu_test(a_full_reduction_takes_two_steps),
        gpu_test(very_long_columns_take_two_steps),
        gpu_test(a_warp_scans_a_row),
        gpu_test(a_thread_scans_a_short_column),
        gpu_test(the_last_write_of_a_scatter_wins),
        gpu_test(a_scatter_adds_narrow_elements_in_order),
        gpu_test(a_scatter_with_few_rows_adds_atomically),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
