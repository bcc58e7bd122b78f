// Chooses between loops and tiles for a kernel, and shares a launch's tasks between threads.
#include "target/cpu/cpu.h"

#include "base/parallel.h"
#include "kernel/maths/maths.h"
#include "kernel/widen.h"
#include "os/pages.h"
#include "target/cpu/llvm/generator.h"
#include "target/cpu/product/tiled.h"
#include "target/cpu/schedule/schedule.h"
#include "target/cpu/tuning.h"
#include "target/limits.h"

#include <stdlib.h>
#include <string.h>

// ---- Routines as code ----

static double routine_cycles(const Code *code) {
    return code->points * code->routine->point_cycles;
}

// Asked to run no tasks, a routine says how many it has.
static Workload measure_routine(const Code *code, const Argument *arguments) {
    return (Workload){cpu_call(code, arguments, 0, 0), routine_cycles(code)};
}

static Status run_routine(const Code *code, const Argument *arguments, int64_t first, int64_t last,
                          const Queue *queue) {
    (void)queue;
    cpu_call(code, arguments, first, last);
    return TENON_OK;
}

// Only a dot instruction needs an extension. Other routines are those of the base level, so that a
// bundle for both has them once.
Code *cpu_routine(Scheduling *s, const char *name, const Kernel *k, Bytes choices) {
    const TileShape *shape = k ? NULL : (const TileShape *)choices.data;
    bool is_extended = shape && shape->dot != NONE && DOTS[shape->dot].extensions;
    const Machine *machine = is_extended ? s->machine : machine_base(s->machine);
    static const CodeKind ROUTINE = {measure_routine, .run = run_routine};
    Code code = {&ROUTINE, .points = k ? (double)kernel_points(k, kernel_axes(k)) : 0};
    return scheduling_add(s, code, (Blueprint){&CPU_GENERATOR, machine, name, k, choices});
}

// ---- Choosing between loops and tiles ----

typedef struct Choice {
    bool is_tiled;
    Tiling tiling;
    double cycles;
} Choice;

// A schedule counts a cycle for each instruction, and a processor does about two.
static Choice choose_loops(const Scheduling *s, const Kernel *k) {
    const Kernel *expanded = kernel_expand(s->arena, k, s->machine);
    return (Choice){.cycles =
                        schedules_cycles(schedule_kernel(s->arena, expanded, s->machine)) / 2};
}

static Choice tiles_if_faster(const Scheduling *s, const Kernel *k, Choice loops) {
    Tiling tiling;
    bool is_faster = choose_tiling(s->arena, k, s->machine, s->cache_bytes, &tiling) &&
                     tiling.cycles < loops.cycles;
    return is_faster ? (Choice){true, tiling, tiling.cycles} : loops;
}

static Form make_form(Scheduling *s, const Kernel *k, const Choice *choice) {
    return scheduling_finish(s, choice->is_tiled ? tiled_schedule(s, k, &choice->tiling)
                                                 : cpu_routine(s, s->name, k, (Bytes){0}));
}

// Whether the best form for this shape should be compiled beside the usual one. A tiling for few
// rows sums in shorter runs, and is wanted even if it is no faster: it is needed to be as accurate
// as eager's product of a matrix and a vector.
static bool is_worth_compiling(const Choice *best, const Choice *usual) {
    if (best->is_tiled && usual->is_tiled) {
        if (tilings_are_alike(&best->tiling, &usual->tiling))
            return false;
        if (best->tiling.run < usual->tiling.run)
            return true;
    }
    double saved = usual->cycles - best->cycles;
    return saved > OTHER_FORM_CYCLES && 100 * saved > OTHER_FORM_PERCENT * usual->cycles;
}

// The usual form of a widened contraction is the best for typical extents.
static Choice usual_choice(const Scheduling *s, const Kernel *k, Choice loops) {
    const Kernel *typical = kernel_typical(s->arena, k);
    Choice usual = tiles_if_faster(s, typical, choose_loops(s, typical));
    if (!usual.is_tiled)
        return loops;
    Tiling tiling = adapt_tiling(s->arena, k, &usual.tiling);
    return (Choice){true, tiling, tiling.cycles};
}

static Forms schedule(Scheduling *s, const Kernel *k) {
    if (!s->machine->cpu)
        fail(TENON_ERROR_UNSUPPORTED, CPU_TOO_OLD);
    if (kernel_contraction(k) == NONE)
        return (Forms){.usual = make_form(s, k, &(Choice){0})};
    Choice loops = choose_loops(s, k);
    Choice best = tiles_if_faster(s, k, loops);
    Choice usual = k->is_widened ? usual_choice(s, k, loops) : best;
    Forms forms = {.usual = make_form(s, k, &usual)};
    if (is_worth_compiling(&best, &usual))
        forms.faster = make_form(s, k, &best);
    return forms;
}

// ---- Launching ----

typedef struct Work {
    const Code *code;
    const Argument *arguments;
    _Atomic Status status;
} Work;

static void run_tasks(int64_t first, int64_t last, char *scratch, const void *context) {
    Work *work = (Work *)context;
    Queue queue = {TENON_CPU, .scratch = scratch};
    Status status = work->code->kind->run(work->code, work->arguments, first, last, &queue);
    if (status != TENON_OK)
        work->status = status;
}

// Each thread has scratch memory of its own, so the queue's is not used. Apart from a chain's
// limits, only the interpreter can fail, and only for want of memory; its message may have been
// left with another thread.
static Status launch(const Code *code, const Argument *arguments, const Queue *queue) {
    if (!code->kind->measure)
        return code_run(code, arguments, queue);
    if (code->kind->run == run_routine && routine_cycles(code) < PARALLEL_CYCLES)
        return run_routine(code, arguments, 0, ALL_TASKS, queue);
    Work work = {code, arguments, TENON_OK};
    Workload workload = code->kind->measure(code, arguments);
    Status status =
        share_tasks(&(Tasks){run_tasks, &work, workload.tasks,
                             workload.cycles / (double)workload.tasks, code->scratch_bytes});
    if (work.status == OUT_OF_RANGE)
        return OUT_OF_RANGE;
    return work.status != TENON_OK
               ? set_error(TENON_ERROR_MEMORY, "the interpreter ran out of memory")
               : status;
}

// ---- The target ----

static Status open_device(Device device, const Machine **machine) {
    (void)device, (void)machine;
    return TENON_OK;
}

static Status allocate(const Queue *queue, Datum *tensor, DType dtype, int rank,
                       const int64_t *sizes, const int64_t *strides) {
    (void)queue;
    return tenon_value_set_empty(tensor, dtype, rank, sizes, strides);
}

static Status reserve(Device device, size_t bytes, void **address) {
    (void)device;
    *address = pages_allocate(bytes);
    return *address ? TENON_OK : set_out_of_memory(bytes);
}

static void release(Device device, void *address) {
    (void)device;
    free(address);
}

static Status copy(const Queue *queue, void *to, const void *from, size_t bytes) {
    (void)queue;
    if (bytes)
        memcpy(to, from, bytes);
    return TENON_OK;
}

const Target CPU_TARGET = {
    .traits = {.has_cheap_float64 = true,
               .multiplies_codes = true,
               // Columns lie side by side in memory, so one task takes several hundred.
               .along_rows = {.enough_results = 8, .shortest_piece = 16},
               .down_columns = {.enough_results = 2048, .shortest_piece = 16},
               .least_split_work = 1 << 17,
               .most_pieces = 32,
               .runs_chains = true,
               .chunk_keys = 256},
    .open = open_device,
    .schedule = schedule,
    .generator = &CPU_GENERATOR,
    .launch = launch,
    .allocate = allocate,
    .reserve = reserve,
    .release = release,
    .copy = copy,
};
