// The CPU target. Tenon decides the loops (schedule.h) and where each value is computed in them
// (placement.c), and writes that as LLVM IR with explicit vectors (emit.h). LLVM only selects
// instructions (llvm.h), and a small loader links the object file that it returns (object.h).
// A large contraction is run tile by tile instead (tiled.h), from parts that are made the same way.
//
// Routines are shared between shapes. The code here, which says how one plan uses them, is not.
#ifndef TENON_TARGET_CPU_CPU_H
#define TENON_TARGET_CPU_CPU_H

#include "target/cpu/llvm/generator.h"

typedef struct CpuCode {
    const struct Tiled *tiled; // or else the routine does it all
    const Routine *routine;
    double points;
    size_t scratch_bytes;
} CpuCode;

CpuCode cpu_prepare(Arena *arena, const Kernel *kernel, const CodeRequest *request);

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
