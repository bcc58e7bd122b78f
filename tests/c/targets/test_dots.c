// Products of narrow and quantised factors against the interpreter, with every dot instruction:
// the real one where this CPU has it, and its expansion for every level. All results are whole
// numbers that float32 holds, so the two must agree exactly. Every buffer ends at an unmapped page.
#include "fence.h"
#include "support.h"
#include "workshop.h"

#include "kernel/maths/maths.h"
#include "kernel/widen.h"
#include "os/pages.h"
#include "target/cpu/product/probe.h"
#include "target/cpu/product/tiled.h"
#include "target/interpreter/interpreter.h"

#include <string.h>

enum { OUT, LEFT, RIGHT, ZERO, SCALE, BUFFERS, MOST_ARGUMENTS = 40 };
enum { BATCH, ROW, COLUMN, GROUP, TERM, AXES };

typedef struct Scheme {
    DType left;
    DType right;
    Nibbles nibbles;
    bool has_zeros;
    bool has_scales;
    bool is_live;
    int gap; // in a row, after each group
} Scheme;

static const Scheme SCHEMES[] = {
    {TENON_UINT8, .right = TENON_INT8},
    {TENON_INT8, .right = TENON_INT8},
    {TENON_INT8, TENON_UINT8, .is_live = true},
    {TENON_INT8, TENON_INT8, .is_live = true},
    {TENON_UINT8, TENON_INT8, .has_scales = true},
    {TENON_INT8, TENON_INT8, NIBBLES_SIGNED, .has_scales = true},
    {TENON_UINT8, TENON_INT8, .nibbles = NIBBLES_SIGNED},
    {TENON_UINT8, TENON_UINT8, NIBBLES_UNSIGNED, .has_zeros = true, .has_scales = true},
    {TENON_BFLOAT16, .right = TENON_BFLOAT16},
    {TENON_BFLOAT16, TENON_BFLOAT16, .is_live = true},
    {TENON_FLOAT32, .right = TENON_FLOAT16},
    {TENON_FLOAT32, TENON_UINT8, .has_zeros = true, .has_scales = true},
    {TENON_FLOAT32, TENON_INT8, NIBBLES_SIGNED, .has_zeros = true, .has_scales = true},
    {TENON_UINT8, .right = TENON_INT8}, // again, for the shapes whose steps are full
    {TENON_UINT8, TENON_INT8, .gap = 3},
};

// Steps that are not full; a wide tile for one row; several blocks; groups longer than a chunk.
static const int64_t SHAPES[][AXES] = {
    {2, 19, 35, 9, 13}, {1, 1, 150, 4, 32}, {1, 113, 67, 2, 36}, {1, 7, 9, 2, 1101}};

typedef struct Case {
    Scheme scheme;
    const int64_t *extents;
    const Machine *machine;
    Arena arena;
    Kernel *k;
    int64_t counts[BUFFERS];
} Case;

static Access access_with(Case *c, int buffer, const int64_t *strides) {
    bool is_frozen = buffer >= RIGHT && !c->scheme.is_live;
    int lowest = nibbles_lowest(c->scheme.nibbles);
    bool is_nibble = c->scheme.nibbles && (buffer == RIGHT || buffer == ZERO);
    Access access = {buffer, .is_frozen = is_frozen,
                     .fit = is_nibble ? fit_for(lowest, lowest + 15) : FITS_DTYPE};
    c->counts[buffer] = 1;
    for (int axis = 0; axis < AXES; axis++) {
        access.strides[axis] = kernel_add_slot(c->k, c->extents[axis] > 1 ? strides[axis] : 0);
        c->counts[buffer] += (c->extents[axis] - 1) * strides[axis];
    }
    return access;
}

static Ref load(Case *c, int buffer, const int64_t *strides) {
    Access access = access_with(c, buffer, strides);
    return kernel_cast(c->k, c->k->buffers.items[OUT], kernel_load(c->k, &access, NONE, NONE));
}

static void build(Case *c) {
    Scheme s = c->scheme;
    const int64_t *n = c->extents;
    Kernel *k = c->k = kernel_create(&c->arena);
    for (int axis = 0; axis < AXES; axis++)
        kernel_add_axis(k, n[axis], axis < GROUP);
    bool is_float = s.has_scales || !dtype_is_byte(s.left);
    DType dtypes[] = {is_float ? TENON_FLOAT32 : TENON_INT32, s.left, s.right, s.right,
                      TENON_BFLOAT16};
    for (int i = 0; i < BUFFERS; i++)
        PUSH(&c->arena, k->buffers, dtypes[i]);
    int64_t depth = n[GROUP] * n[TERM];
    int64_t by_group[] = {n[COLUMN] * n[GROUP], 0, n[GROUP], 1, 0};
    int64_t row = n[GROUP] * (n[TERM] + s.gap);
    Ref left = load(c, LEFT, (int64_t[]){n[ROW] * row, row, 0, n[TERM] + s.gap, 1});
    Ref right = load(c, RIGHT, (int64_t[]){n[COLUMN] * depth, 0, depth, n[TERM], 1});
    if (s.has_zeros)
        right = kernel_binary(k, OP_SUB, right, load(c, ZERO, by_group));
    if (s.has_scales)
        right = kernel_binary(k, OP_MUL, right, load(c, SCALE, by_group));
    Ref sum = kernel_contract(k, left, right, AXIS_BIT(GROUP) | AXIS_BIT(TERM), 128);
    Access out = access_with(c, OUT, (int64_t[AXES]){n[ROW] * n[COLUMN], n[COLUMN], 1});
    kernel_store(k, &out, NONE, sum);
    kernel_verify(k);
}

static Fenced fenced_bytes(size_t bytes) {
    return fence(TENON_UINT8, round_up((int64_t)bytes, TENSOR_ALIGNMENT), 0, true);
}

// Each sum starts with a stretch of the largest codes, which is where an instruction would
// saturate. The rest are any codes, as large as leaves a float32 total exact.
static Fenced filled(const Case *c, int buffer) {
    DType dtype = c->k->buffers.items[buffer];
    Fenced fenced = fence(dtype, c->counts[buffer], buffer, true);
    if (!dtype_is_byte(dtype))
        return fenced;
    Nibbles nibbles = buffer == LEFT ? NIBBLES_NONE : c->scheme.nibbles;
    int64_t lowest = nibbles ? nibbles_lowest(nibbles) : (int64_t)dtype_lowest(dtype);
    int64_t span = nibbles ? 16 : 256;
    int64_t depth = c->extents[GROUP] * c->extents[TERM];
    for (int64_t i = 0; i < c->counts[buffer]; i++) {
        int64_t value = lowest + (i * i * 37 + i / depth * 11 + buffer) % span;
        if (buffer != ZERO && i % depth < 32 && i / depth % 3 < 2)
            value = i / depth % 3 ? lowest : lowest + span - 1;
        else if (buffer == LEFT && i % depth > 40 && c->scheme.has_scales)
            value %= 4;
        scalar_store(dtype, fenced.elements, i, scalar_from_int(dtype, value));
    }
    return fenced;
}

static Tiling tiling_of(Case *c) {
    Tiling tiling;
    const Kernel *typical = c->k->is_widened ? kernel_typical(&c->arena, c->k) : c->k;
    assert_true(choose_tiling(&c->arena, typical, c->machine, BUNDLED_CACHE_BYTES, &tiling));
    return adapt_tiling(&c->arena, c->k, &tiling);
}

// Every buffer here is read whole, so its packed copy can stand in for it.
static void assert_unpacks(const Case *c, const Packer *packer, const void *packed,
                           const void *buffer) {
    size_t bytes =
        (size_t)(c->counts[packer->argument] * dtype_size(c->k->buffers.items[packer->argument]));
    assert_int_equal(packer->covered_bytes, bytes);
    Fenced unpacked = fence(TENON_UINT8, (int64_t)bytes, 0, true);
    packer->unpack(packer->layout, packed, unpacked.elements);
    assert_memory_equal(unpacked.elements, buffer, bytes);
    size_t rows = packer->row_bytes ? bytes / packer->row_bytes : 0;
    for (size_t row = 0; row < rows; row++) {
        char *last = (char *)unpacked.elements + bytes - packer->row_bytes;
        packer->unpack_row(packer->layout, packed, (int64_t)row, last);
        assert_memory_equal(last, (const char *)buffer + row * packer->row_bytes,
                            packer->row_bytes);
    }
    fence_free(unpacked);
}

static unsigned bit_of(const Dot *dot) {
    return dot ? 1U << (dot - DOTS) : 0;
}

// Gives a bit for each instruction that it used.
static unsigned assert_tiles_match_interpreter(Case *c, Workshop *workshop) {
    Tiling tiling = tiling_of(c);
    Scheduling scheduling = workshop_scheduling(workshop, c->machine);
    Form form = scheduling_finish(&scheduling, tiled_schedule(&scheduling, c->k, &tiling));
    const Code *code = workshop_link(workshop, TENON_CPU, form);

    Fenced buffers[BUFFERS + PARTS + 2];
    Argument arguments[MOST_ARGUMENTS];
    int count = 0;
    for (; count < BUFFERS; count++)
        arguments[count].pointer = (buffers[count] = filled(c, count)).elements;
    kernel_pass_slots(c->k, arguments);
    assert_ok(interpreter_run(kernel_expand(&c->arena, c->k, c->machine), arguments));
    EACH (const Packer, packer, code->packers) {
        void *packed = (buffers[count++] = fenced_bytes(packer->bytes)).elements;
        packer->pack(packer->state, &c->arena, arguments[packer->argument].pointer, packed);
        assert_unpacks(c, packer, packed, arguments[packer->argument].pointer);
        arguments[packer->argument].pointer = packed;
    }
    arguments[OUT].pointer = (buffers[count++] = filled(c, OUT)).elements;
    char *scratch = (buffers[count++] = fenced_bytes(code->scratch_bytes)).elements;
    memset(scratch, UINT8_MAX, code->scratch_bytes); // NaNs, wherever padding is not cleared
    assert_ok(code_run(code, arguments, &(Queue){TENON_CPU, .scratch = scratch}));
    assert_memory_equal(arguments[OUT].pointer, buffers[OUT].elements,
                        (size_t)c->counts[OUT] * WORD_BYTES);
    while (count)
        fence_free(buffers[--count]);
    arena_free(&c->arena);
    return bit_of(tiling.dot) | bit_of(tiling.matrix_dot);
}

// Each scheme takes every `stride`-th shape. Gives a bit for each instruction that was used.
static unsigned assert_schemes_agree(const Machine *machine, int stride, bool needs_dot) {
    unsigned used = 0;
    Workshop workshop = {0};
    for (int i = 0; i < COUNT_OF(SCHEMES); i++) {
        if (needs_dot && SCHEMES[i].left == TENON_FLOAT32)
            continue;
        for (int shape = i % stride; shape < COUNT_OF(SHAPES); shape += stride) {
            Case c = {SCHEMES[i], SHAPES[shape], .machine = machine};
            build(&c);
            used |= assert_tiles_match_interpreter(&c, &workshop);
        }
    }
    workshop_free(&workshop);
    return used;
}

static void each_level_that_this_cpu_runs_matches_the_interpreter(void **state) {
    (void)state;
    for (const Machine *machine = machine_native(); machine; machine = machine_below(machine))
        assert_int_not_equal(
            assert_schemes_agree(machine, machine == machine_native() ? 2 : 4, false), 0);
    // No other level implies this one.
    if (cpu_extensions() & HAS_AVX_VNNI)
        assert_int_not_equal(assert_schemes_agree(machine_named("x86-64-v3-vnni"), 4, true), 0);
}

static void every_instruction_matches_the_interpreter_as_its_expansion(void **state) {
    (void)state;
    static const char *const LEVELS[] = {"x86-64-v2", "x86-64-v4-amx", "aarch64-dotprod",
                                         "aarch64-i8mm"};
    unsigned used = 0;
    for (int i = 0; i < COUNT_OF(LEVELS); i++) {
        Machine machine = *machine_named(LEVELS[i]);
        machine.triple = machine_native()->triple;
        machine.cpu = machine_native()->cpu;
        machine.has_fma &= machine_native()->has_fma;
        machine.features = NULL;
        machine.spells_out = true;
        used |= assert_schemes_agree(&machine, COUNT_OF(SHAPES), true);
    }
    for (int i = 0; i < DOT_COUNT; i++) // pairs have no expansion, and a test of their own
        assert_int_equal(used >> i & 1, !DOTS[i].is_paired);
}

static void float32_for_one_vector_of_columns_is_multiplied_in_pairs(void **state) {
    (void)state;
    static const int64_t NARROW[][AXES] = {{2, 19, 3, 9, 14}, {1, 113, 4, 2, 302}};
    for (const Machine *machine = machine_native(); machine; machine = machine_below(machine)) {
        Workshop workshop = {0};
        for (int i = 0; i < COUNT_OF(NARROW); i++) {
            Case c = {{TENON_FLOAT32, TENON_FLOAT32, .gap = 3 * i}, NARROW[i], .machine = machine};
            build(&c);
            assert_int_equal(assert_tiles_match_interpreter(&c, &workshop) != 0,
                             machine_is_x86(machine));
        }
        workshop_free(&workshop);
    }
}

static void widened_products_need_no_new_routine_for_any_shape(void **state) {
    (void)state;
    static const int64_t WIDENED[][AXES] = {
        {2, 7, 19, 3, 5}, {2, 113, 35, 2, 32}, {2, 2, 9, 2, 1101}};
    for (int scheme = 1; scheme < COUNT_OF(SCHEMES); scheme += 12) {
        Workshop workshop = {0};
        for (int i = 0, routines = 0; i < COUNT_OF(WIDENED); i++) {
            Case c = {SCHEMES[scheme], WIDENED[i], .machine = machine_native()};
            build(&c);
            c.k = (Kernel *)kernel_widen(&c.arena, c.k, precondition_general(&c.arena, c.k)).kernel;
            assert_int_not_equal(assert_tiles_match_interpreter(&c, &workshop), 0);
            routines = i ? routines : workshop.routines.count;
            assert_int_equal(workshop.routines.count, routines);
        }
        workshop_free(&workshop);
    }
}

static void each_level_compiles_its_real_instructions(void **state) {
    (void)state;
    static const struct {
        const char *level;
        int scheme;
        const char *instruction;
    } EXPECTED[] = {{"x86-64-v2", 1, "pmaddwd"},        {"x86-64-v3", 6, "vpmaddubsw"},
                    {"x86-64-v3-vnni", 0, "{vex}"},     {"x86-64-v4", 1, "vpmaddwd"},
                    {"x86-64-v4", 6, "vpmaddubsw"},     {"x86-64-v4-vnni", 6, "vpdpbusd"},
                    {"x86-64-v4-bf16", 8, "vdpbf16ps"}, {"aarch64-dotprod", 0, "\tsdot"},
                    {"x86-64-v4-amx", 0, "dpbusd"},     {"x86-64-v4-amx", 8, "dpbf16ps"},
                    {"aarch64-i8mm", 0, "usdot"},       {"aarch64-i8mm", 8, "bfdot"}};
    for (int i = 0; i < COUNT_OF(EXPECTED); i++) {
        Case c = {SCHEMES[EXPECTED[i].scheme], (int64_t[]){1, 10, 64, 2, 64},
                  .machine = machine_named(EXPECTED[i].level)};
        build(&c);
        Workshop workshop = {0};
        Tiling tiling = tiling_of(&c);
        Scheduling scheduling = workshop_scheduling(&workshop, c.machine);
        tiled_schedule(&scheduling, c.k, &tiling);
        EACH (const Need, need, scheduling.needs) {
            const Blueprint *blueprint = &need->blueprint;
            if (blueprint->kernel)
                continue;
            assert_contains(blueprint->generator->list(&c.arena, blueprint),
                            EXPECTED[i].instruction);
            assert_true(blueprint->generator->generate(&c.arena, blueprint).length > 0);
        }
        workshop_free(&workshop);
        arena_free(&c.arena);
    }
}

static void link_probe_as_another(void *context) {
    Workshop *workshop = context;
    Machine machine = *machine_native();
    machine.spells_out = true;
    Scheduling scheduling = workshop_scheduling(workshop, &machine);
    for (int i = 0; i < DOT_COUNT; i++)
        if (!strcmp(DOTS[i].name, "sdot") || !strcmp(DOTS[i].name, "usdot"))
            probe_dot(&scheduling, &DOTS[i]);
    scheduling.needs.items[1].blueprint = scheduling.needs.items[0].blueprint;
    workshop_link(workshop, TENON_CPU, scheduling_finish(&scheduling, NULL));
}

// It runs first, since an instruction that has passed is not tested again.
static void an_instruction_that_gives_a_wrong_answer_is_refused(void **state) {
    (void)state;
    Workshop workshop = {0};
    assert_int_equal(attempt(link_probe_as_another, &workshop), TENON_ERROR_UNSUPPORTED);
    assert_contains(tenon_last_error(), "usdot gave a wrong answer");
    workshop_free(&workshop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_instruction_that_gives_a_wrong_answer_is_refused),
        cmocka_unit_test(each_level_that_this_cpu_runs_matches_the_interpreter),
        cmocka_unit_test(every_instruction_matches_the_interpreter_as_its_expansion),
        cmocka_unit_test(float32_for_one_vector_of_columns_is_multiplied_in_pairs),
        cmocka_unit_test(widened_products_need_no_new_routine_for_any_shape),
        cmocka_unit_test(each_level_compiles_its_real_instructions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
