// Expands what no instruction does: the function ops of base/element/op.h, and conversions of
// 16-bit floats.
#pragma once

#include "kernel/kernel.h"
#include "kernel/machine.h"

// Returns an equivalent kernel, without dead code, in which
//   - no INSTR_APPLY is a function op: each is a polynomial, within 4 ULP, or an INSTR_CALL;
//   - there is no RANDOM, and no FMA unless the machine has it;
//   - no cast involves a 16-bit float, except between float16 and float32 on a machine that
//     converts float16. Otherwise they are only loaded, stored, selected and bitcast to int16.
Kernel *kernel_expand(Arena *arena, const Kernel *kernel, const Machine *machine);
