#include "target/cpu/cpu.h"

#include "base/layout.h"
#include "base/log.h"
#include "base/tasks.h"
#include "kernel/maths.h"
#include "kernel/unroll.h"
#include "target/cpu/emit.h"
#include "target/cpu/llvm.h"
#include "target/cpu/object.h"
#include "target/cpu/perf_map.h"
#include "target/cpu/tiled.h"
#include "target/cpu/writer.h"

#include <string.h>

enum {
    // A sum up to this long is written out whole. Beyond it, compiling takes too long.
    SHORT_SUM = 64,
    PRODUCTS_AT_ONCE = 8 // of a longer one
};

CpuCode cpu_assemble(Arena *arena, const char *ir, const Machine *machine, const char *name) {
    const char *library = NULL;
    must(llvm_open(&library));
    if (dump_wanted("llvm"))
        dump(arena, "llvm", ir);
    if (dump_wanted("assembly"))
        dump(arena, "assembly", llvm_compile(arena, ir, machine, LLVM_ASSEMBLY).bytes);
    Text object = llvm_compile(arena, ir, machine, LLVM_OBJECT);
    Mapped mapped = object_map(arena, object.bytes, object.length, KERNEL_SYMBOL);
    perf_map_add(mapped.memory, mapped.bytes, name);
    CpuCode code = {.functions = function_table(), .memory = mapped.memory, .bytes = mapped.bytes};
    memcpy(&code.function, &mapped.entry, sizeof code.function);
    return code;
}

void cpu_free(CpuCode *code) {
    object_unmap(code->memory, code->bytes);
    *code = (CpuCode){0};
}

// ---- Choosing the form ----

static double cycles_of(Schedules schedules) {
    double cycles = 0;
    for (int i = 0; i < schedules.count; i++)
        cycles += schedules.items[i]->cycles;
    return cycles;
}

static void count_tasks(Schedules schedules, CpuCode *code) {
    for (int i = 0; i < schedules.count; i++)
        code->fixed_tasks += schedule_task_count(schedules.items[i]);
    code->task_cycles = cycles_of(schedules) / (double)code->fixed_tasks;
    // A kernel with passed extents has one part.
    const Schedule *schedule = schedules.items[0];
    const Kernel *k = schedule->kernel;
    EACH_AXIS (axis, k->outer) {
        if (k->slots.items[k->extents[axis]].pinned)
            continue;
        code->fixed_tasks /= divide_up(kernel_extent(k, axis), schedule->block[axis]);
        code->passed[code->passed_count].argument = kernel_slot_argument(k, k->extents[axis]);
        code->passed[code->passed_count++].block = schedule->block[axis];
    }
}

static Schedules schedule_loops(Arena *arena, const Kernel *k, const Machine *machine) {
    return schedule_kernel(arena, kernel_expand(arena, k, machine), machine);
}

static CpuCode compile_tiled(Arena *arena, const Kernel *kernel, const CpuRequest *request) {
    const Kernel *k = kernel_rebuild(request->kept, kernel, NULL, NULL);
    Tiling tiling;
    choose_tiling(request->kept, k, request->machine, &tiling);
    const Tiled *tiled = tiled_compile(arena, k, &tiling, request);
    return (CpuCode){tiled, .task_cycles = tiling.cycles / (double)tiled_task_count(tiled, NULL),
                     .scratch_bytes = tiled->scratch_bytes};
}

// A schedule counts a cycle for each instruction, and a processor does about two.
static bool is_better_tiled(Arena *arena, const Kernel *k, const Machine *machine,
                            Schedules looped) {
    Tiling tiling;
    return choose_tiling(arena, k, machine, &tiling) && 2 * tiling.cycles < cycles_of(looped);
}

// Vectors that run along the sum already add up several products at once.
static Schedules unroll_if_better(Arena *arena, const Kernel *k, const Machine *machine,
                                  Schedules looped) {
    bool is_short = kernel_points(k, kernel_inner_axes(k)) <= SHORT_SUM;
    int64_t most = is_short ? SHORT_SUM : PRODUCTS_AT_ONCE;
    if (unrollable_products(k, most) == 1 || (!is_short && looped.items[0]->column_axis == NONE))
        return looped;
    Schedules unrolled = schedule_loops(arena, kernel_unroll(arena, k, most), machine);
    return cycles_of(unrolled) < cycles_of(looped) ? unrolled : looped;
}

// Without tiles, a contraction is a reduction like any other, unless it is better written out.
CpuCode cpu_compile(Arena *arena, const Kernel *kernel, const CpuRequest *request) {
    const Machine *machine = request->machine;
    Schedules schedules = schedule_loops(arena, kernel, machine);
    bool contracts = kernel_contraction(kernel) != NONE;
    if (contracts && is_better_tiled(arena, kernel, machine, schedules))
        return compile_tiled(arena, kernel, request);
    if (contracts)
        schedules = unroll_if_better(arena, kernel, machine, schedules);
    CpuCode code = cpu_assemble(arena, emit_module(arena, schedules), machine, request->name);
    count_tasks(schedules, &code);
    return code;
}

// ---- Running ----

typedef struct Work {
    const CpuCode *code;
    const Argument *arguments;
} Work;

static int64_t task_count(const CpuCode *code, const Argument *arguments) {
    int64_t tasks = code->tiled ? tiled_task_count(code->tiled, arguments) : code->fixed_tasks;
    for (int i = 0; i < code->passed_count; i++)
        tasks *= divide_up(arguments[code->passed[i].argument].scalar.i64, code->passed[i].block);
    return tasks;
}

static void run_tasks(int64_t first, int64_t last, char *scratch, const void *context) {
    const Work *work = context;
    const CpuCode *code = work->code;
    if (code->tiled)
        tiled_run(code->tiled, work->arguments, first, last, scratch);
    else
        code->function(work->arguments, first, last, code->functions);
}

Status cpu_launch(const CpuCode *code, const Argument *arguments) {
    return share_tasks(&(Tasks){run_tasks, &(Work){code, arguments}, task_count(code, arguments),
                                code->task_cycles, code->scratch_bytes});
}

void cpu_run(const CpuCode *code, const Argument *arguments, char *scratch) {
    run_tasks(0, task_count(code, arguments), scratch, &(Work){code, arguments});
}

// ---- Frozen factors ----

Packing cpu_packing(const CpuCode *code) {
    if (!code->tiled || code->tiled->tiling.frozen_buffer == NONE)
        return (Packing){NONE, 0};
    return (Packing){code->tiled->tiling.frozen_buffer, tiled_packed_bytes(code->tiled)};
}

void cpu_describe_packing(const CpuCode *code, Text *bytes) {
    tiled_describe_packing(code->tiled, bytes);
}

void cpu_pack(Arena *arena, const CpuCode *code, const void *buffer, void *packed) {
    const Kernel *k = code->tiled->k;
    Argument *arguments = NEW(arena, Argument, kernel_argument_count(k));
    arguments[cpu_packing(code).buffer].pointer = (void *)buffer;
    for (int slot = 0; slot < k->slots.count; slot++)
        if (!k->slots.items[slot].pinned)
            arguments[kernel_slot_argument(k, slot)].scalar.i64 = k->slots.items[slot].value;
    tiled_pack(code->tiled, arguments, packed, arena_alloc(arena, code->tiled->sums_at));
}
