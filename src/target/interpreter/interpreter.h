// Runs Kernel IR with no code generator: the fallback, and the second opinion in tests.
#ifndef TENON_TARGET_INTERPRETER_H
#define TENON_TARGET_INTERPRETER_H

#include "kernel/kernel.h"

// The kernel has been through kernel_expand, so elementwise results equal compiled code's bit for
// bit. Slots that are not pinned are read from the arguments. Fails only for lack of memory.
Status interpreter_run(const Kernel *expanded, const Argument *arguments);

#endif
