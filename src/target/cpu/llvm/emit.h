// Writes a scheduled kernel as a module of LLVM IR, whose one function is a KernelFunction.
#ifndef TENON_TARGET_CPU_LLVM_EMIT_H
#define TENON_TARGET_CPU_LLVM_EMIT_H

#include "target/cpu/schedule/schedule.h"

const char *emit_module(Arena *arena, Schedules schedules);

#endif
