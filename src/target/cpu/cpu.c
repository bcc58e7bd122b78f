#include "target/cpu/cpu.h"

#include "base/layout.h"
#include "base/log.h"
#include "base/pool.h"
#include "target/cpu/emit.h"
#include "target/cpu/llvm.h"
#include "target/cpu/object.h"

#include <math.h>
#include <string.h>

// Waking threads takes a few microseconds, which a kernel of this many cycles repays.
enum { PARALLEL_CYCLES = 40000 };

static void count_tasks(Schedules schedules, CpuCode *code) {
    double cycles = 0;
    for (int i = 0; i < schedules.count; i++) {
        code->fixed_tasks += schedule_task_count(schedules.items[i]);
        cycles += schedules.items[i]->cycles;
    }
    code->parallel_tasks =
        max_int(2, (int64_t)ceil(PARALLEL_CYCLES * (double)code->fixed_tasks / cycles));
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

CpuCode cpu_compile(Arena *arena, const Kernel *expanded, const Machine *machine) {
    const char *library = NULL;
    must(llvm_open(&library));
    Schedules schedules = schedule_kernel(arena, expanded, machine);
    const char *ir = emit_module(arena, schedules);
    if (dump_wanted("llvm"))
        dump(arena, "llvm", ir);
    if (dump_wanted("assembly"))
        dump(arena, "assembly", llvm_compile(arena, ir, machine, LLVM_ASSEMBLY).bytes);
    Text object = llvm_compile(arena, ir, machine, LLVM_OBJECT);
    CpuCode code = {0};
    count_tasks(schedules, &code);
    Mapped mapped = object_map(arena, object.bytes, object.length, KERNEL_SYMBOL);
    code.memory = mapped.memory;
    code.bytes = mapped.bytes;
    memcpy(&code.function, &mapped.entry, sizeof code.function);
    return code;
}

typedef struct Work {
    KernelFunction function;
    const Argument *arguments;
} Work;

static void run_tasks(int64_t first, int64_t last, void *context) {
    const Work *work = context;
    work->function(work->arguments, first, last, function_table());
}

void cpu_launch(const CpuCode *code, const Argument *arguments) {
    Work work = {code->function, arguments};
    int64_t tasks = code->fixed_tasks;
    for (int i = 0; i < code->passed_count; i++)
        tasks *= divide_up(arguments[code->passed[i].argument].scalar.i64, code->passed[i].block);
    if (tasks < code->parallel_tasks)
        run_tasks(0, tasks, &work);
    else
        parallel_for(tasks, run_tasks, &work);
}

void cpu_free(CpuCode *code) {
    object_unmap(code->memory, code->bytes);
    *code = (CpuCode){0};
}
