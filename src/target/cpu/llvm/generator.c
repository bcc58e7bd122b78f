// Makes a routine from its blueprint: schedule the loops (schedule/), write them as LLVM IR
// (emit.c), compile that (llvm.c), and link the object file into an image that can be saved
// (object.c).
#include "target/cpu/llvm/generator.h"

#include "base/datum/layout.h"
#include "base/log.h"
#include "kernel/maths/maths.h"
#include "kernel/unroll.h"
#include "kernel/widen.h"
#include "os/files.h"
#include "os/pages.h"
#include "target/cpu/llvm/emit.h"
#include "target/cpu/llvm/llvm.h"
#include "target/cpu/llvm/object.h"
#include "target/cpu/llvm/writer.h"
#include "target/cpu/product/dots.h"
#include "target/cpu/product/microkernel.h"
#include "target/cpu/tuning.h"

#include <stdlib.h>
#include <string.h>

// A routine's saved bytes are this heading, and then its image.
typedef struct Heading {
    double point_cycles;
    uint64_t entry;
} Heading;

// A plain sum down columns keeps its totals on the stack, where a store for each term would hold up
// the next loads. It is never written out whole, since its total is a float64.
static int64_t terms_at_once(const Kernel *k, const Kernel *expanded) {
    int64_t terms = kernel_points(k, kernel_inner_axes(k));
    if (kernel_contraction(k) != NONE)
        return terms <= SHORT_SUM ? SHORT_SUM : TERMS_AT_ONCE;
    int64_t most = min_int(TERMS_AT_ONCE, UNROLLED_SIZE / MAX_UNROLL / expanded->instrs.count);
    return max_int(min_int(most, terms / 2), 1);
}

// Of a kernel whose sum of so many terms is written out. Neighbours along the innermost loop that
// is not a vector's are done together, if that saves loads.
static Schedules jammed_if_faster(Arena *arena, Schedules plain, int64_t terms,
                                  const Machine *machine) {
    const Schedule *s = plain.items[0];
    if (plain.count > 1 || s->column_axis == NONE || !s->order.count)
        return plain;
    int axis = s->order.items[s->order.count - 1];
    int64_t most = (machine->vector_registers - SHARED_REGISTERS) / (unrolled_chains(terms) + 1);
    int count = jammable_points(s->kernel, axis, (int)min_int(most, MOST_JAMMED));
    if (count < 2)
        return plain;
    Schedules jammed = schedule_kernel(arena, kernel_jam(arena, s->kernel, axis, count), machine);
    return schedules_cycles(jammed) < schedules_cycles(plain) ? jammed : plain;
}

// Without tiles, a contraction is a reduction like any other, unless it is better written out.
// Vectors that run along the sum already add up several terms at once.
static Schedules schedule_loops(Arena *arena, const Kernel *k, const Machine *machine) {
    const Kernel *expanded = kernel_expand(arena, k, machine);
    Schedules looped = schedule_kernel(arena, expanded, machine);
    int64_t most = terms_at_once(k, expanded);
    if (unrollable_terms(k, most) == 1 ||
        (most < SHORT_SUM && looped.items[0]->column_axis == NONE))
        return looped;
    const Kernel *written_out = kernel_expand(arena, kernel_unroll(arena, k, most), machine);
    Schedules unrolled = schedule_kernel(arena, written_out, machine);
    if (schedules_cycles(unrolled) >= schedules_cycles(looped))
        return looped;
    return jammed_if_faster(arena, unrolled, unrollable_terms(k, most), machine);
}

static const char *write_module(Arena *arena, const Blueprint *blueprint, Heading *heading) {
    if (!blueprint->kernel)
        return write_microkernel(arena, *(const TileShape *)blueprint->choices.data,
                                 blueprint->machine);
    const Kernel *k = kernel_typical(arena, blueprint->kernel);
    Schedules schedules = schedule_loops(arena, k, blueprint->machine);
    heading->point_cycles = schedules_cycles(schedules) / (double)kernel_points(k, kernel_axes(k));
    return emit_module(arena, schedules, blueprint->machine);
}

static void describe(const Blueprint *blueprint, Text *text) {
    if (blueprint->kernel) {
        const Kernel *k = kernel_typical(text->arena, blueprint->kernel);
        schedules_print(schedule_loops(text->arena, k, blueprint->machine), text);
        return;
    }
    const TileShape *shape = (const TileShape *)blueprint->choices.data;
    if (!shape->rows) {
        text_print(text, "it %s %d vectors\n",
                   shape->is_sparse ? "multiplies outliers by" : "decodes a panel of",
                   shape->vectors);
        return;
    }
    text_print(text, "a microkernel: %d rows by %d vectors of sums, in runs of %d", shape->rows,
               shape->vectors, shape->run);
    if (shape->dtypes[CODES] != shape->dtype)
        text_print(text, ", from panels of %s",
                   shape->nibbles ? "4 bits" : dtype_name(shape->dtypes[CODES]));
    if (shape->is_split)
        text_print(text, ", in pieces");
    if (shape->dot != NONE)
        text_print(text, ", by %s", DOTS[shape->dot].name);
    text_print(text, "\n");
}

static void open_compiler(void) {
    const char *library = NULL;
    must(llvm_open(&library));
}

static const char *list(Arena *arena, const Blueprint *blueprint) {
    open_compiler();
    const char *ir = write_module(arena, blueprint, &(Heading){0});
    return llvm_compile(arena, ir, blueprint->machine, LLVM_ASSEMBLY).bytes;
}

static Bytes generate(Arena *arena, const Blueprint *blueprint) {
    open_compiler();
    Heading heading = {0};
    const char *ir = write_module(arena, blueprint, &heading);
    if (dump_wanted("llvm"))
        dump(arena, "llvm", ir);
    if (dump_wanted("assembly"))
        dump(arena, "assembly", list(arena, blueprint));
    Text object = llvm_compile(arena, ir, blueprint->machine, LLVM_OBJECT);
    Image image = object_link(arena, object.bytes, object.length, KERNEL_SYMBOL);
    heading.entry = image.entry;
    Text generated = {.arena = arena};
    text_append(&generated, &heading, sizeof heading);
    text_append(&generated, image.bytes, image.length);
    return text_bytes(&generated);
}

static void name_for_perf(const Routine *routine, const char *name) {
    const char *asked = getenv("TENON_PERF_MAP");
    if (!asked || strcmp(asked, "1") != 0)
        return;
    char path[PERF_PATH_BYTES];
    int error = perf_map_add(routine->memory, routine->bytes, name, path);
    if (error) {
        char message[256];
        snprintf(message, sizeof message, "%s: %s; perf will not name kernels", path,
                 strerror(error));
        log_warning_once(message);
    }
}

static Routine load(Bytes generated, const char *name) {
    Heading heading = {0};
    if (generated.length > sizeof heading)
        memcpy(&heading, generated.data, sizeof heading);
    if (generated.length <= sizeof heading || heading.entry >= generated.length - sizeof heading)
        fail(TENON_ERROR_UNSUPPORTED, "the saved code of %s is damaged; compile it again", name);
    Image image = {generated.data + sizeof heading, generated.length - sizeof heading,
                   heading.entry};
    Routine routine = {&CPU_GENERATOR, image_map(image), image.length,
                       .functions = function_table(), .point_cycles = heading.point_cycles};
    const char *entry = (char *)routine.memory + image.entry;
    memcpy(&routine.function, &entry, sizeof routine.function);
    name_for_perf(&routine, name);
    return routine;
}

static void unload(Routine *routine) {
    pages_unmap(routine->memory, routine->bytes);
    *routine = (Routine){0};
}

const Generator CPU_GENERATOR = {llvm_open, generate, describe, list, load, .unload = unload};
