// Code for a kernel that a test has built, with none of the runtime's caches.
#ifndef TENON_TESTS_WORKSHOP_H
#define TENON_TESTS_WORKSHOP_H

#include "target/cpu/cpu.h"

// A zeroed one is empty. It compiles each distinct routine once.
typedef struct Workshop {
    Arena arena;
    Table places;
    ARRAY(Routine *) routines;
} Workshop;

CodeRequest workshop_request(Workshop *workshop, const Machine *machine);
CpuCode workshop_compile(Workshop *workshop, const Kernel *k, const Machine *machine);
void workshop_free(Workshop *workshop);

#endif
