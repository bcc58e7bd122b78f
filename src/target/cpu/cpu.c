#include "target/cpu/cpu.h"

#include "base/threads/tasks.h"
#include "kernel/maths/maths.h"
#include "kernel/widen.h"
#include "target/cpu/product/tiled.h"
#include "target/cpu/schedule/schedule.h"

// A widened contraction gets a second form, which must be compiled, only to save this many cycles
// and this percentage.
enum { OTHER_FORM_CYCLES = 4000, OTHER_FORM_PERCENT = 15 };

// ---- Choosing the form ----

typedef struct Form {
    bool is_tiled;
    Tiling tiling;
    double cycles;
} Form;

// A schedule counts a cycle for each instruction, and a processor does about two.
static Form looped_form(Arena *arena, const Kernel *k, const Machine *machine) {
    Schedules schedules = schedule_kernel(arena, kernel_expand(arena, k, machine), machine);
    return (Form){.cycles = schedules_cycles(schedules) / 2};
}

static Form better_form(Arena *arena, const Kernel *k, const Machine *machine, Form looped) {
    Tiling tiling;
    bool is_better = choose_tiling(arena, k, machine, &tiling) && tiling.cycles < looped.cycles;
    return is_better ? (Form){true, tiling, tiling.cycles} : looped;
}

static CpuCode prepare_form(Arena *arena, const Kernel *k, const Form *form,
                            const CodeRequest *request) {
    if (form->is_tiled) {
        const Tiled *tiled = tiled_prepare(arena, k, &form->tiling, request);
        return (CpuCode){tiled, .scratch_bytes = tiled->scratch_bytes};
    }
    Blueprint blueprint = {&CPU_GENERATOR, request->machine, request->name, .kernel = k};
    return (CpuCode){.routine = request->find_routine(request->context, &blueprint),
                     .points = (double)kernel_points(k, kernel_axes(k))};
}

// A tile for few rows is also the more accurate, as eager's product with a vector is.
static bool is_worth_compiling(const Form *best, const Form *usual) {
    if (best->is_tiled && usual->is_tiled) {
        if (tilings_are_alike(&best->tiling, &usual->tiling))
            return false;
        if (best->tiling.run < usual->tiling.run)
            return true;
    }
    double saved = usual->cycles - best->cycles;
    return saved > OTHER_FORM_CYCLES && 100 * saved > OTHER_FORM_PERCENT * usual->cycles;
}

typedef struct Preparing {
    Arena *arena;
    const Kernel *k;
    const Form *form;
    const CodeRequest *request;
    CpuCode code;
} Preparing;

static void prepare(void *context) {
    Preparing *p = context;
    p->code = prepare_form(p->arena, p->k, p->form, p->request);
}

// The usual form is the best for typical extents. It is always prepared, so that it is there for
// the shapes to come.
static CpuCode prepare_widened(Arena *arena, const Kernel *k, Form looped, const Form *best,
                               const CodeRequest *request) {
    const Machine *machine = request->machine;
    const Kernel *typical = kernel_typical(arena, k);
    Form usual = better_form(arena, typical, machine, looped_form(arena, typical, machine));
    if (usual.is_tiled)
        usual.tiling = adapt_tiling(arena, k, &usual.tiling);
    usual.cycles = usual.is_tiled ? usual.tiling.cycles : looped.cycles;
    Preparing other = {arena, k, best, request, prepare_form(arena, k, &usual, request)};
    Status status = is_worth_compiling(best, &usual) ? attempt(prepare, &other) : TENON_OK;
    must(status == TENON_ERROR_UNSUPPORTED && request->may_settle ? TENON_OK : status);
    return other.code;
}

CpuCode cpu_prepare(Arena *arena, const Kernel *kernel, const CodeRequest *request) {
    if (!request->machine->cpu)
        fail(TENON_ERROR_UNSUPPORTED, CPU_TOO_OLD);
    if (kernel_contraction(kernel) == NONE)
        return prepare_form(arena, kernel, &(Form){0}, request);
    Form looped = looped_form(arena, kernel, request->machine);
    Form best = better_form(arena, kernel, request->machine, looped);
    return kernel->is_widened ? prepare_widened(arena, kernel, looped, &best, request)
                              : prepare_form(arena, kernel, &best, request);
}

// ---- Running ----

typedef struct Work {
    const CpuCode *code;
    const Argument *arguments;
} Work;

static void run_tasks(int64_t first, int64_t last, char *scratch, const void *context) {
    const Work *work = context;
    if (work->code->tiled)
        tiled_run(work->code->tiled, work->arguments, first, last, scratch);
    else
        routine_run(work->code->routine, work->arguments, first, last);
}

Status cpu_launch(const CpuCode *code, const Argument *arguments) {
    int64_t count = code->tiled ? tiled_task_count(code->tiled, arguments)
                                : routine_run(code->routine, arguments, 0, 0);
    double cycles =
        code->tiled ? code->tiled->tiling.cycles : code->points * code->routine->point_cycles;
    return share_tasks(&(Tasks){run_tasks, &(Work){code, arguments}, count, cycles / (double)count,
                                code->scratch_bytes});
}

void cpu_run(const CpuCode *code, const Argument *arguments, char *scratch) {
    run_tasks(0, code->tiled ? tiled_task_count(code->tiled, arguments) : ALL_TASKS, scratch,
              &(Work){code, arguments});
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
    Argument *arguments = NEW(arena, Argument, kernel_argument_count(code->tiled->k));
    arguments[cpu_packing(code).buffer].pointer = (void *)buffer;
    kernel_pass_slots(code->tiled->k, arguments);
    tiled_pack(code->tiled, arguments, packed, arena_alloc(arena, code->tiled->sums_at));
}
