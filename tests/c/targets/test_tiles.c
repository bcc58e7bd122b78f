// Tiled contractions against the interpreter, at each vector width that this CPU runs. Every
// buffer, the scratch memory and the packed weights too, ends at an unmapped page.
#include "fence.h"
#include "support.h"
#include "workshop.h"

#include "base/datum/layout.h"
#include "kernel/maths/maths.h"
#include "kernel/widen.h"
#include "os/pages.h"
#include "target/cpu/llvm/llvm.h"
#include "target/cpu/product/microkernel.h"
#include "target/cpu/product/tiled.h"
#include "target/interpreter/interpreter.h"

#include <string.h>

enum { OUT, LEFT, RIGHT, BIAS, BUFFERS, MOST_ARGUMENTS = 32, LONGEST_RUN = 128 };
enum { BATCH, LINE, ROW, COLUMN, TAP, CHANNEL, AXES };

// A batch of convolutions along the rows of each line, so rows and depth have two axes each.
typedef struct Case {
    DType dtype;
    const int64_t *extents;
    const Machine *machine;
    bool is_frozen;
    bool is_transposed;
    Arena arena;
    Kernel *k;
    int64_t counts[BUFFERS];
} Case;

static Access access_with(Case *c, int buffer, const int64_t *strides) {
    Access access = {buffer, .is_frozen = buffer == RIGHT && c->is_frozen};
    c->counts[buffer] = 1;
    for (int axis = 0; axis < AXES; axis++) {
        access.strides[axis] = kernel_add_slot(c->k, strides[axis]);
        c->counts[buffer] += (c->extents[axis] - 1) * strides[axis];
    }
    return access;
}

static Ref load(Case *c, int buffer, const int64_t *strides) {
    Access access = access_with(c, buffer, strides);
    DType wide = dtype_is_narrow_float(c->dtype) ? TENON_FLOAT32 : c->dtype;
    return kernel_cast(c->k, wide, kernel_load(c->k, &access, NONE, NONE));
}

static void build(Case *c) {
    const int64_t *n = c->extents;
    Kernel *k = c->k = kernel_create(&c->arena);
    for (int axis = 0; axis < AXES; axis++)
        kernel_add_axis(k, n[axis], axis < TAP);
    for (int i = 0; i < BUFFERS; i++)
        PUSH(&c->arena, k->buffers, c->dtype);
    int64_t line = (n[ROW] + n[TAP]) * n[CHANNEL];
    int64_t depth = n[TAP] * n[CHANNEL];
    int64_t step = c->is_transposed ? 1 : n[COLUMN];
    int64_t plane = n[ROW] * n[COLUMN];
    Ref left = load(c, LEFT, (int64_t[]){n[LINE] * line, line, n[CHANNEL], 0, n[CHANNEL], 1});
    Ref right = load(c, RIGHT,
                     (int64_t[]){n[COLUMN] * depth, 0, 0, c->is_transposed ? depth : 1,
                                 n[CHANNEL] * step, step});
    Ref sum = kernel_contract(k, left, right, AXIS_BIT(TAP) | AXIS_BIT(CHANNEL), LONGEST_RUN);
    Ref biased = kernel_binary(k, OP_ADD, sum, load(c, BIAS, (int64_t[AXES]){[COLUMN] = 1}));
    Access out = access_with(c, OUT, (int64_t[AXES]){n[LINE] * plane, plane, n[COLUMN], 1});
    kernel_store(k, &out, NONE, kernel_cast(k, c->dtype, biased));
    kernel_verify(k);
}

// In tiles, whether or not they would be the faster choice.
static const Code *compile_in_tiles(Case *c, Workshop *workshop) {
    Tiling tiling;
    const Kernel *typical = c->k->is_widened ? kernel_typical(&c->arena, c->k) : c->k;
    assert_true(choose_tiling(&c->arena, typical, c->machine, BUNDLED_CACHE_BYTES, &tiling));
    tiling = adapt_tiling(&c->arena, c->k, &tiling);
    Scheduling scheduling = workshop_scheduling(workshop, c->machine);
    Code *code = tiled_schedule(&scheduling, c->k, &tiling);
    return workshop_link(workshop, TENON_CPU, scheduling_finish(&scheduling, code));
}

static Fenced fenced_bytes(size_t bytes) {
    return fence(TENON_UINT8, round_up((int64_t)bytes, TENSOR_ALIGNMENT), 0, true);
}

static void assert_unpacks(const Packer *packer, const void *packed, const void *buffer) {
    Fenced unpacked = fence(TENON_UINT8, (int64_t)packer->covered_bytes, 0, true);
    packer->unpack(packer->layout, packed, unpacked.elements);
    assert_memory_equal(unpacked.elements, buffer, packer->covered_bytes);
    fence_free(unpacked);
}

static void run_in_tiles(Case *c, const Code *code, Argument *arguments) {
    const Packer *packer = code->packers.count ? code->packers.items : NULL;
    Fenced packed = fenced_bytes(packer ? packer->bytes : 0);
    Fenced scratch = fenced_bytes(code->scratch_bytes);
    if (packer) {
        packer->pack(packer->state, &c->arena, arguments[packer->argument].pointer,
                     packed.elements);
        if (packer->covered_bytes)
            assert_unpacks(packer, packed.elements, arguments[packer->argument].pointer);
        arguments[packer->argument].pointer = packed.elements;
    }
    assert_ok(code_run(code, arguments, &(Queue){TENON_CPU, .scratch = scratch.elements}));
    fence_free(packed);
    fence_free(scratch);
}

static void assert_tiles_match_interpreter(Case *c, const Code *code) {
    Fenced buffers[BUFFERS];
    Argument arguments[MOST_ARGUMENTS];
    for (int i = 0; i < BUFFERS; i++) {
        buffers[i] = fence(c->dtype, c->counts[i], i, true);
        arguments[i].pointer = buffers[i].elements;
    }
    kernel_pass_slots(c->k, arguments);
    assert_ok(interpreter_run(kernel_expand(&c->arena, c->k, c->machine), arguments));
    Fenced actual = fence(c->dtype, c->counts[OUT], OUT, true);
    arguments[OUT].pointer = actual.elements;
    run_in_tiles(c, code, arguments);
    assert_memory_equal(actual.elements, buffers[OUT].elements,
                        (size_t)(c->counts[OUT] * dtype_size(c->dtype)));
    fence_free(actual);
    for (int i = 0; i < BUFFERS; i++)
        fence_free(buffers[i]);
}

static void tiles_match_the_interpreter(void **state) {
    (void)state;
    static const DType DTYPES[] = {TENON_FLOAT32, TENON_BFLOAT16, TENON_FLOAT64, TENON_INT32,
                                   TENON_UINT8};
    // Less than a tile; several blocks of rows; of columns; chunks that cut each axis of the depth.
    static const int64_t SHAPES[][AXES] = {{2, 2, 2, 3, 2, 2},
                                           {2, 31, 13, 19, 2, 3},
                                           {2, 2, 7, 613, 3, 5},
                                           {2, 2, 5, 21, 2, 401},
                                           {3, 2, 3, 35, 9, 50}};
    Workshop workshop = {0};
    for (const Machine *machine = machine_native(); machine; machine = machine_below(machine)) {
        for (int i = 0; i < 3 * COUNT_OF(SHAPES); i++) {
            int round = i / COUNT_OF(SHAPES);
            Case c = {DTYPES[(i + round) % COUNT_OF(DTYPES)], SHAPES[i % COUNT_OF(SHAPES)], machine,
                      .is_frozen = round == 0, .is_transposed = i % 2};
            build(&c);
            const Code *code = compile_in_tiles(&c, &workshop);
            assert_tiles_match_interpreter(&c, code);
            arena_free(&c.arena);
        }
    }
    workshop_free(&workshop);
}

static void widened_tiles_need_no_new_routine_for_any_shape(void **state) {
    (void)state;
    static const int64_t SHAPES[][AXES] = {{2, 3, 20, 37, 2, 5},  {2, 2, 2, 3, 2, 2},
                                           {2, 31, 13, 16, 2, 3}, {2, 2, 7, 613, 3, 5},
                                           {2, 2, 401, 21, 2, 9}, {3, 2, 3, 35, 2, 401}};
    for (int kind = 0; kind < 4; kind++) {
        Workshop workshop = {0};
        for (int i = 0, routines = 0; i < COUNT_OF(SHAPES); i++) {
            Case c = {kind == 3 ? TENON_BFLOAT16 : TENON_FLOAT32, SHAPES[i], machine_native(),
                      .is_frozen = kind == 0, .is_transposed = kind == 1};
            build(&c);
            Precondition general = precondition_general(&c.arena, c.k);
            c.k = (Kernel *)kernel_widen(&c.arena, c.k, general).kernel;
            const Code *code = compile_in_tiles(&c, &workshop);
            assert_tiles_match_interpreter(&c, code);
            routines = i ? routines : workshop.routines.count;
            assert_int_equal(workshop.routines.count, routines);
            arena_free(&c.arena);
        }
        workshop_free(&workshop);
    }
}

// Of the outer axes, and of the depth, which takes several chunks.
static void an_extent_may_be_known_only_at_run_time(void **state) {
    (void)state;
    static const int64_t LONGEST[][AXES] = {{2, 3, 20, 37, 2, 5}, {2, 2, 3, 9, 5, 130}};
    Workshop workshop = {0};
    for (int i = 0; i < 2 * AXES; i++) {
        int axis = i % AXES;
        Case c = {TENON_FLOAT32, LONGEST[axis >= TAP], machine_native(), .is_frozen = i >= AXES};
        build(&c);
        c.k->extents[axis] = kernel_add_passed_slot(c.k, c.extents[axis], c.extents[axis]);
        c.k->ragged = AXIS_BIT(axis);
        const Code *code = compile_in_tiles(&c, &workshop);
        for (Slot *extent = &c.k->slots.items[c.k->extents[axis]]; extent->value; extent->value--)
            assert_tiles_match_interpreter(&c, code);
        arena_free(&c.arena);
    }
    workshop_free(&workshop);
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void microkernels_multiply_whole_vectors_at_each_level(void **state) {
    (void)state;
    static const char *const EXPECTED[][3] = {{"x86-64-v2", "mulps", "%xmm"},
                                              {"x86-64-v3", "vfmadd", "%ymm"},
                                              {"x86-64-v4", "vfmadd", "%zmm"},
                                              {"aarch64", "fmla", ".4s"}};
    const char *library = NULL;
    assert_ok(llvm_open(&library));
    for (int level = 0; level < COUNT_OF(EXPECTED); level++) {
        Case c = {TENON_FLOAT32, (int64_t[]){2, 8, 12, 256, 2, 64},
                  machine_named(EXPECTED[level][0]), .is_frozen = true};
        build(&c);
        Tiling t;
        assert_true(choose_tiling(&c.arena, c.k, c.machine, BUNDLED_CACHE_BYTES, &t));
        TileShape shape = {
            TENON_FLOAT32,   t.lanes,      TILE_ROWS,   t.tile_vectors,
            t.panel_vectors, .run = t.run, .dot = NONE, .dtypes = {TENON_FLOAT32, NONE, NONE}};
        const char *ir = write_microkernel(&c.arena, shape, c.machine);
        const char *assembly = llvm_compile(&c.arena, ir, c.machine, LLVM_ASSEMBLY).bytes;
        assert_true(occurrences(assembly, EXPECTED[level][1]) >=
                    STEPS_AT_ONCE * shape.rows * shape.vectors);
        assert_contains(assembly, EXPECTED[level][2]);
        arena_free(&c.arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_match_the_interpreter),
        cmocka_unit_test(widened_tiles_need_no_new_routine_for_any_shape),
        cmocka_unit_test(an_extent_may_be_known_only_at_run_time),
        cmocka_unit_test(microkernels_multiply_whole_vectors_at_each_level),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
