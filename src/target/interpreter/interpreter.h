// Runs Kernel IR with no code generator: the fallback, and the second opinion in tests.
#pragma once

#include "target/code.h"

// The kernel has been through kernel_expand, so elementwise results equal compiled code's bit for
// bit. Slots that are not pinned are read from the arguments. Fails only for lack of memory.
Status interpreter_run(const Kernel *expanded, const Argument *arguments);

// Code that interprets the kernel, on memory that the CPU can reach.
Code interpreter_code(Arena *kept, const Kernel *kernel);

// The memory that a kernel may touch through one of its buffers, in bytes from that argument. It is
// empty if the CPU can reach the buffer.
typedef struct Reach {
    int64_t start;
    int64_t end;
} Reach;

// staged.c: the same for memory on another device. It copies the buffers to the CPU, interprets the
// kernel there and copies them back, and so waits for the device. There is a Reach for each buffer.
const Code *interpreter_staged(Arena *kept, const Code *interpreted, const Reach *reaches);
