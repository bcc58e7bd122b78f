// How many CPUs the process may use, and which instructions they have.
#pragma once

#include <stdbool.h>

// cgroup.c: Linux's control groups may put a quota on a process, as `docker run --cpus` does. This
// is the tightest of the process's group and its ancestors, rounded up to whole CPUs, or INT_MAX if
// none can be read. `root` goes before every path: "" for the real files.
int cgroup_cpu_limit(const char *root);
// The CPUs that this thread may run on, or that quota if it is less.
int usable_cpus(const char *root);

// The highest level of which the CPU has every instruction: "x86-64", "x86-64-v2", "x86-64-v3",
// "x86-64-v4" or "aarch64". Asking is slow in a virtual machine.
const char *cpu_level(void);

// The size of the second-level cache, or at most 0 if the system does not say.
long cpu_cache_bytes(void);

// Extensions with dot instructions, which multiply narrow numbers and add the products. The levels
// above do not imply them.
enum {
    HAS_AVX_VNNI = 1,
    HAS_AVX512_VNNI = 2,
    HAS_AVX512_BF16 = 4,
    HAS_AMX = 8,          // for bytes and bfloat16
    HAS_DOT_PRODUCT = 16, // these three are Arm's
    HAS_I8MM = 32,
    HAS_ARM_BF16 = 64
};

// On a CPU with AMX, this asks the system to let the process use it.
unsigned cpu_extensions(void);

#if defined(__x86_64__)
bool cpu_has_avx2_and_fma(void);
bool cpu_has_avx512(void);
#endif
