// Code for a kernel that a test has built, with none of the library's caches.
#pragma once

#include "target/target.h"

// A zeroed one is empty. It compiles each distinct routine once.
typedef struct Workshop {
    Arena arena;
    Table places;
    ARRAY(Routine *) routines;
} Workshop;

Scheduling workshop_scheduling(Workshop *workshop, const Machine *machine);
// Compiles and loads what the form needs.
const Code *workshop_link(Workshop *workshop, Device device, Form form);
// Does both, and takes the faster form if there are two.
const Code *workshop_compile(Workshop *workshop, Device device, const Kernel *k,
                             const Machine *machine);
void workshop_free(Workshop *workshop);

static inline Status launch_on(Device device, const Code *code, const Argument *arguments) {
    return target_of(device)->launch(code, arguments, &(Queue){.device = device});
}
