// The CPU target. Tenon decides the loops (schedule.h) and where each value is computed in them
// (placement.c), and writes that as LLVM IR with explicit vectors (emit.h). LLVM only selects
// instructions (llvm.h), and a small loader maps the object file that it returns (object.h).
// A large contraction is run tile by tile instead (tiled.h), from parts that are made the same way.
#ifndef TENON_TARGET_CPU_CPU_H
#define TENON_TARGET_CPU_CPU_H

#include "base/functions.h"
#include "kernel/kernel.h"
#include "kernel/machine.h"

typedef void (*KernelFunction)(const Argument *arguments, int64_t first_task, int64_t last_task,
                               const ArrayFunction *functions);

typedef struct CpuCode {
    const struct Tiled *tiled; // or else the function does it all
    KernelFunction function;
    const ArrayFunction *functions;
    void *memory;
    size_t bytes;
    // The tasks are a grid. Along an axis whose extent is passed, their number is found at launch.
    int64_t fixed_tasks;
    int passed_count;
    struct {
        int argument;
        int64_t block;
    } passed[MAX_AXES];
    double task_cycles; // an estimate
    size_t scratch_bytes;
} CpuCode;

typedef struct CpuRequest {
    const Machine *machine;
    const char *name; // for profilers
    // Only a kernel with a contraction needs these. Its code uses that of its parts, which must
    // outlive it, and data in `kept`.
    Arena *kept;
    const CpuCode *(*compile_part)(void *context, const Kernel *part, const char *name);
    void *context;
} CpuRequest;

// Fails with TENON_ERROR_UNSUPPORTED, and says why, if there is no code generator or it fails.
CpuCode cpu_compile(Arena *arena, const Kernel *kernel, const CpuRequest *request);
// Only makes a module of LLVM IR callable.
CpuCode cpu_assemble(Arena *arena, const char *ir, const Machine *machine, const char *name);
// A zeroed CpuCode is allowed.
void cpu_free(CpuCode *code);

// Runs all the tasks, on several threads if that pays. It fails only for want of scratch memory.
Status cpu_launch(const CpuCode *code, const Argument *arguments);
// The same on this thread, with `code->scratch_bytes` from the caller.
void cpu_run(const CpuCode *code, const Argument *arguments, char *scratch);

// Code may want one frozen buffer packed. A launch must then pass the packed form in its place.
typedef struct Packing {
    int buffer; // or NONE
    size_t bytes;
} Packing;

Packing cpu_packing(const CpuCode *code);
// Appends bytes that are equal when two codes would pack the same buffer in the same way.
void cpu_describe_packing(const CpuCode *code, Text *bytes);
void cpu_pack(Arena *arena, const CpuCode *code, const void *buffer, void *packed);

#endif
