// How many CPUs the process may use, and which instructions they have.
#pragma once

#include <stdbool.h>

// The CPUs that this thread may run on, or the cgroups' quota if that is less. `root` is as for
// cgroup_cpu_limit.
int usable_cpus(const char *root);

// The highest level of which the CPU has every instruction: "x86-64", "x86-64-v2", "x86-64-v3",
// "x86-64-v4" or "aarch64". Asking is slow in a virtual machine.
const char *cpu_level(void);

#if defined(__x86_64__)
bool cpu_has_avx2_and_fma(void);
#endif
