// Every kernel of the catalogue as CUDA source: compiled by NVRTC for both architectures, and run
// on the stand-in against the interpreter. Compiling dominates, so samples that would have the same
// scheme are packed into one kernel.
#include "isolation.h"
#include "trial.h"
#include "workshop.h"

#include "kernel/maths/maths.h"
#include "target/cuda/gpu.h"
#include "target/cuda/source/scheme.h"

#include <stdlib.h>
#include <string.h>

enum {
    // NVRTC's time grows faster than a kernel does, so larger packs would be slower.
    MOST_BUFFERS = 48,
    // CUDA's functions, which the stand-in takes from the C library, are not the interpreter's.
    // Each is within 4 ULP of the truth.
    LIBRARY_ULPS = 8
};

// ---- Packing ----

typedef struct Pack {
    Sample sample;
    Scheme scheme;
    int count;
} Pack;

typedef ARRAY(Pack) Packs;

static Access moved_access(Kernel *to, const Kernel *from, Ref ref, int first_buffer) {
    Access access = *kernel_access(from, ref);
    access.buffer += first_buffer;
    access.offset = kernel_add_slot(to, from->slots.items[access.offset].value);
    for (int axis = 0; axis < from->axis_count; axis++)
        access.strides[axis] = kernel_add_slot(to, kernel_stride(from, ref, axis));
    return access;
}

static void add_instructions(Arena *arena, Kernel *to, const Kernel *from, int first_buffer) {
    Ref *refs = NEW(arena, Ref, from->instrs.count);
    for (Ref ref = 0; ref < from->instrs.count; ref++) {
        Instr instr = *kernel_instr(from, ref);
        Ref *operands = instr.operands;
        for (int i = 0; i < MAX_OPERANDS; i++)
            operands[i] = operands[i] == NONE ? NONE : refs[operands[i]];
        if (instr.kind != INSTR_LOAD && instr.kind != INSTR_STORE) {
            refs[ref] = kernel_add(to, instr);
            continue;
        }
        Access access = moved_access(to, from, ref, first_buffer);
        if (instr.kind == INSTR_LOAD)
            refs[ref] = kernel_load(to, &access, operands[SHIFT], operands[GUARD]);
        else
            kernel_store(to, &access, operands[SHIFT], operands[VALUE]);
    }
}

static void add_sample(Arena *arena, Pack *pack, const Sample *sample) {
    Kernel *k = pack->sample.k;
    int first_buffer = k->buffers.count;
    for (int i = 0; i < sample->buffers.count; i++) {
        SampleBuffer buffer = sample->buffers.items[i];
        buffer.name = arena_print(arena, "%s, %s", sample->name, buffer.name);
        PUSH(arena, pack->sample.buffers, buffer);
        PUSH(arena, k->buffers, sample->k->buffers.items[i]);
    }
    add_instructions(arena, k, sample->k, first_buffer);
    pack->count++;
}

static bool fits(const Pack *pack, const Sample *sample, const Scheme *scheme) {
    const Kernel *k = pack->sample.k;
    EACH_AXIS (axis, kernel_axes(k))
        if (kernel_extent(k, axis) != kernel_extent(sample->k, axis))
            return false;
    return k->outer == sample->k->outer && !memcmp(&pack->scheme, scheme, sizeof *scheme) &&
           k->buffers.count + sample->buffers.count <= MOST_BUFFERS;
}

static Pack empty_pack(Arena *arena, const Sample *like, Scheme scheme) {
    Kernel *k = kernel_create(arena);
    EACH_AXIS (axis, kernel_axes(like->k))
        kernel_add_axis(k, kernel_extent(like->k, axis), like->k->outer & AXIS_BIT(axis));
    return (Pack){{"a pack", k, .reduces = like->reduces}, scheme, 0};
}

static Packs pack_catalogue(Arena *arena, const Machine *machine) {
    Packs packs = {0};
    Samples samples = catalogue(arena);
    EACH (const Sample, sample, samples) {
        Scheme scheme = choose_scheme(arena, kernel_expand(arena, sample->k, machine));
        int i = 0;
        while (i < packs.count && !fits(&packs.items[i], sample, &scheme))
            i++;
        if (i == packs.count)
            PUSH(arena, packs, empty_pack(arena, sample, scheme));
        add_sample(arena, &packs.items[i], sample);
    }
    return packs;
}

// ---- Running ----

typedef struct Loaded {
    Workshop *workshop;
    const Kernel *k;
    const Code *code;
    Argument *buffers;
} Loaded;

static void launch(const void *context, const Trial *t) {
    const Loaded *loaded = context;
    int count = t->sample->buffers.count;
    for (int i = 0; i < count; i++)
        stand_in_write((uintptr_t)loaded->buffers[i].pointer, t->compiled[i].pointer,
                       sample_bytes(t->sample, i));
    assert_ok(launch_on(TENON_CUDA(0), loaded->code, loaded->buffers));
    assert_ok(tenon_synchronize());
    for (int i = 0; i < count; i++)
        stand_in_read(t->compiled[i].pointer, (uintptr_t)loaded->buffers[i].pointer,
                      sample_bytes(t->sample, i));
}

static void load(void *context) {
    Loaded *loaded = context;
    loaded->code = workshop_compile(loaded->workshop, TENON_CUDA(0), loaded->k,
                                    &gpu_of(TENON_CUDA(0))->machine);
}

static bool pack_agrees(Workshop *workshop, const Pack *pack, const Gpu *gpu) {
    Arena *arena = &workshop->arena;
    const Sample *sample = &pack->sample;
    kernel_verify(sample->k);
    const Kernel *expanded = kernel_expand(arena, sample->k, &gpu->machine);
    Scheme scheme = choose_scheme(arena, expanded);
    assert_memory_equal(&scheme, &pack->scheme, sizeof scheme);

    int count = sample->buffers.count;
    Loaded loaded = {workshop, sample->k, .buffers = NEW(arena, Argument, count)};
    assert_ok(attempt(load, &loaded));
    Trial t = {sample, gpu->name, NEW(arena, Argument, count), NEW(arena, Argument, count),
               .library_ulps = LIBRARY_ULPS};
    for (int i = 0; i < count; i++) {
        size_t bytes = sample_bytes(sample, i);
        t.compiled[i].pointer = arena_alloc(arena, bytes);
        t.interpreted[i].pointer = arena_alloc(arena, bytes);
        loaded.buffers[i].pointer = (void *)stand_in_allocate(gpu->index, bytes);
    }
    bool agrees = trial_agrees(&t, expanded, launch, &loaded);
    for (int i = 0; i < count; i++)
        stand_in_free((uintptr_t)loaded.buffers[i].pointer);
    return agrees;
}

// Static, because a routine for CUDA lasts as long as the process.
static Workshop workshop;

static void every_sample_matches_the_interpreter(void) {
    setenv("STAND_IN_COMPILE", "both", false);
    assert_ok(gpu_open(TENON_CUDA(0)));
    const Gpu *gpu = gpu_of(TENON_CUDA(0));
    Packs packs = pack_catalogue(&workshop.arena, &gpu->machine);
    int failures = 0;
    EACH (const Pack, pack, packs)
        failures += !pack_agrees(&workshop, pack, gpu);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(every_sample_matches_the_interpreter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
