// float32 products in bfloat16 pieces, beside the same by plain multiply-adds and in float64. They
// run by the real instruction if this CPU has it, and otherwise by its expansion.
#include "fence.h"
#include "support.h"
#include "workshop.h"

#include "os/pages.h"
#include "target/cpu/product/tiled.h"

#include <math.h>
#include <string.h>

enum { OUT, LEFT, RIGHT, BUFFERS };
enum { ROW, COLUMN, TAP, TERM, AXES };

// The rows and columns leave part of a square, and each tap half a slab.
enum { ROWS = 131, COLUMNS = 150, TAPS = 3, TERMS = 48, DEPTH = TAPS * TERMS };

static float left[ROWS][DEPTH];
static float right[COLUMNS][DEPTH];
static float in_pieces[ROWS][COLUMNS];
static float plain[ROWS][COLUMNS];

static Ref load(Kernel *k, Access access, const int64_t *strides) {
    for (int axis = 0; axis < AXES; axis++)
        access.strides[axis] = kernel_add_slot(k, strides[axis]);
    return kernel_load(k, &access, NONE, NONE);
}

static Kernel *build(Arena *arena, bool is_frozen) {
    Kernel *k = kernel_create(arena);
    for (int axis = 0; axis < AXES; axis++)
        kernel_add_axis(k, (int64_t[]){ROWS, COLUMNS, TAPS, TERMS}[axis], axis < TAP);
    for (int i = 0; i < BUFFERS; i++)
        PUSH(arena, k->buffers, TENON_FLOAT32);
    Ref a = load(k, (Access){.buffer = LEFT}, (int64_t[]){DEPTH, 0, TERMS, 1});
    Ref b = load(k, (Access){RIGHT, .is_frozen = is_frozen}, (int64_t[]){0, DEPTH, TERMS, 1});
    Access out = {OUT, .strides = {kernel_add_slot(k, COLUMNS), SLOT_ONE}};
    kernel_store(k, &out, NONE, kernel_contract(k, a, b, AXIS_BIT(TAP) | AXIS_BIT(TERM), 128));
    return k;
}

static Machine with_matrices(void) {
    Machine machine = *machine_named("x86-64-v4-amx");
    if (machine_native()->extensions & HAS_AMX)
        return machine;
    machine.triple = machine_native()->triple;
    machine.cpu = machine_native()->cpu;
    machine.has_fma &= machine_native()->has_fma;
    machine.features = NULL;
    machine.spells_out = true;
    return machine;
}

static void multiply(Workshop *workshop, bool is_frozen, bool splits, void *results) {
    Machine machine = with_matrices();
    Kernel *k = build(&workshop->arena, is_frozen);
    Tiling tiling;
    assert_true(choose_tiling(&workshop->arena, k, &machine, BUNDLED_CACHE_BYTES, &tiling));
    assert_non_null(tiling.split_dot);
    tiling.split_dot = splits ? tiling.split_dot : NULL;
    Scheduling scheduling = workshop_scheduling(workshop, &machine);
    Form form = scheduling_finish(&scheduling, tiled_schedule(&scheduling, k, &tiling));
    const Code *code = workshop_link(workshop, TENON_CPU, form);

    Argument arguments[] = {{results}, {left}, {right}};
    const Packer *packer = code_packer(code, RIGHT);
    Fenced packed = fence(TENON_UINT8, packer ? (int64_t)packer->bytes : 1, 0, true);
    if (packer) {
        packer->pack(packer->state, &workshop->arena, right, packed.elements);
        arguments[RIGHT].pointer = packed.elements;
    }
    Fenced scratch = fence(TENON_UINT8, (int64_t)code->scratch_bytes, 0, true);
    memset(scratch.elements, UINT8_MAX, code->scratch_bytes);
    assert_ok(code_run(code, arguments, &(Queue){TENON_CPU, .scratch = scratch.elements}));
    fence_free(scratch);
    fence_free(packed);
}

static void fill(float *elements, int count, int seed) {
    for (int i = 0; i < count; i++)
        elements[i] = (i + seed) % 7 ? (float)sin(i * (i + 0.37) + seed) : 0;
}

// The error of each sum, as a share of its products' magnitudes. One that is not finite must be the
// same.
static double error_of(float found, int row, int column) {
    double sum = 0;
    double scale = 0x1p-120;
    for (int i = 0; i < DEPTH; i++) {
        sum += (double)left[row][i] * right[column][i];
        scale += fabs((double)left[row][i] * right[column][i]);
    }
    if (isfinite((float)sum))
        return fabs(found - sum) / scale;
    return isnan(sum) ? !isnan(found) : found != (float)sum;
}

static void compare(bool is_frozen) {
    Workshop workshop = {0};
    multiply(&workshop, is_frozen, true, in_pieces);
    multiply(&workshop, is_frozen, false, plain);
    workshop_free(&workshop);
    int differing = 0;
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            assert_true(error_of(in_pieces[row][column], row, column) < 0x1p-21);
            assert_true(error_of(plain[row][column], row, column) < 0x1p-21);
            differing += in_pieces[row][column] != plain[row][column];
        }
    }
    assert_true(differing > ROWS * COLUMNS / 8);
}

static int fill_factors(void **state) {
    (void)state;
    fill(left[0], ROWS * DEPTH, 1);
    fill(right[0], COLUMNS * DEPTH, 2);
    return 0;
}

static void pieces_are_as_accurate_as_float32(void **state) {
    (void)state;
    compare(true);
    compare(false);
}

static void scale(float *elements, float by) {
    for (int i = 0; i < DEPTH; i++)
        elements[i] *= by;
}

static void what_is_tiny_or_huge_or_not_finite_is_not_split(void **state) {
    (void)state;
    scale(left[3], 0x1p-120F);
    scale(left[40], 0x1p100F);
    left[41][DEPTH - 1] = INFINITY;
    left[ROWS - 1][50] = NAN;
    left[77][5] = 0x1.fffffep127F;
    scale(right[COLUMNS - 1], 0x1p-110F);
    right[COLUMNS - 2][100] = -INFINITY;
    compare(true);
}

// As the weights of a convolution lie. The depth then follows them, and not the rows.
static void live_columns_with_their_taps_innermost_are_not_split(void **state) {
    (void)state;
    Arena arena = {0};
    Kernel *k = build(&arena, false);
    k->accesses.items[1].strides[TAP] = SLOT_ONE;
    k->accesses.items[1].strides[TERM] = kernel_add_slot(k, TAPS);
    Tiling tiling;
    assert_true(
        choose_tiling(&arena, k, machine_named("x86-64-v4-amx"), BUNDLED_CACHE_BYTES, &tiling));
    assert_true(!tiling.split_dot || tiling.depth.items[1] == TERM);
    arena_free(&arena);
}

static void the_real_instruction_compiles(void **state) {
    (void)state;
    Workshop workshop = {0};
    const Machine *machine = machine_named("x86-64-v4-amx");
    Kernel *k = build(&workshop.arena, true);
    Tiling tiling;
    assert_true(choose_tiling(&workshop.arena, k, machine, BUNDLED_CACHE_BYTES, &tiling));
    Scheduling scheduling = workshop_scheduling(&workshop, machine);
    tiled_schedule(&scheduling, k, &tiling);
    int count = 0;
    EACH (const Need, need, scheduling.needs) {
        const Blueprint *blueprint = &need->blueprint;
        if (blueprint->kernel || !((const TileShape *)blueprint->choices.data)->is_split)
            continue;
        assert_contains(blueprint->generator->list(&workshop.arena, blueprint), "tdpbf16ps");
        assert_true(blueprint->generator->generate(&workshop.arena, blueprint).length > 0);
        count++;
    }
    assert_int_equal(count, 2);
    workshop_free(&workshop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(pieces_are_as_accurate_as_float32, fill_factors),
        cmocka_unit_test_setup(what_is_tiny_or_huge_or_not_finite_is_not_split, fill_factors),
        cmocka_unit_test(live_columns_with_their_taps_innermost_are_not_split),
        cmocka_unit_test(the_real_instruction_compiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
