// The CPU target. Tenon decides the loops (schedule.h) and where each value is computed in them
// (placement.h), and writes that as LLVM IR with explicit vectors (emit.h). LLVM only selects
// instructions (llvm.h), and a small loader maps the object file that it returns (object.h).
#ifndef TENON_TARGET_CPU_CPU_H
#define TENON_TARGET_CPU_CPU_H

#include "base/functions.h"
#include "kernel/kernel.h"
#include "kernel/machine.h"

typedef void (*KernelFunction)(const Argument *arguments, int64_t first_task, int64_t last_task,
                               const ArrayFunction *functions);

typedef struct CpuCode {
    KernelFunction function;
    void *memory;
    size_t bytes;
    // The tasks are a grid. Along an axis whose extent is passed, their number is found at launch.
    int64_t fixed_tasks;
    int passed_count;
    struct {
        int argument;
        int64_t block;
    } passed[MAX_AXES];
    int64_t parallel_tasks; // fewer than this are not worth waking threads for
} CpuCode;

// The kernel has been through kernel_expand. Fails with TENON_ERROR_UNSUPPORTED, and says why, if
// there is no code generator or it fails.
CpuCode cpu_compile(Arena *arena, const Kernel *expanded, const Machine *machine);
void cpu_launch(const CpuCode *code, const Argument *arguments);
// A zeroed CpuCode is allowed.
void cpu_free(CpuCode *code);

#endif
