#include "os/cpus.h"

#include <sched.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#else
#include <sys/auxv.h>
#endif

long cpu_cache_bytes(void) {
    return sysconf(_SC_LEVEL2_CACHE_SIZE);
}

// Linux refuses a set with less room than the machine has CPUs, and supports this many.
enum { MAX_CPUS = 8192 };

int usable_cpus(const char *root) {
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    int count = CPU_COUNT_S(sizeof allowed, allowed);
    int limit = cgroup_cpu_limit(root);
    return count < limit ? count : limit;
}

#if defined(__x86_64__)
static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

// A virtual machine may hide any one extension of a level, so each is tested. Vector extensions are
// tested by the compiler's builtin, which also asks whether the system saves their registers.
const char *cpu_level(void) {
    unsigned unused, basic = 0, extended = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    if (!has_all(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT) ||
        !has_all(extended, bit_LAHF_LM))
        return "x86-64";
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi") ||
        !__builtin_cpu_supports("bmi2") || !has_all(basic, bit_FMA | bit_F16C | bit_MOVBE) ||
        !has_all(extended, bit_LZCNT))
        return "x86-64-v2";
    bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? "x86-64-v4" : "x86-64-v3";
}

// Linux saves AMX's registers only for a process that has asked, since they make each signal's
// frame 8 KiB larger. It refuses if a thread's stack for signals is too small for that.
static bool may_use_amx(unsigned features) {
    enum {
        BF16 = 1 << 22,
        TILE = 1 << 24,
        INT8 = 1 << 25,
        ASK_PERMISSION = 0x1023,
        TILE_DATA = 18
    };
    return has_all(features, BF16 | TILE | INT8) &&
           !syscall(SYS_arch_prctl, ASK_PERMISSION, TILE_DATA);
}

// Whether the system saves the other registers is a matter of the level that they go with.
unsigned cpu_extensions(void) {
    unsigned unused, first = 0, second = 0, third = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &first, &third);
    __get_cpuid_count(7, 1, &second, &unused, &unused, &unused);
    return (first >> 11 & 1 ? HAS_AVX512_VNNI : 0) | (second >> 4 & 1 ? HAS_AVX_VNNI : 0) |
           (second >> 5 & 1 ? HAS_AVX512_BF16 : 0) | (may_use_amx(third) ? HAS_AMX : 0);
}

bool cpu_has_avx2_and_fma(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

bool cpu_has_avx512(void) {
    return __builtin_cpu_supports("avx512f");
}
#elif defined(__aarch64__)
const char *cpu_level(void) {
    return "aarch64";
}

unsigned cpu_extensions(void) {
    // HWCAP2_I8MM and HWCAP2_BF16, which the old headers that the wheel is built with lack.
    enum { I8MM = 1 << 13, BF16 = 1 << 14 };
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? HAS_DOT_PRODUCT : 0) |
           (getauxval(AT_HWCAP2) & I8MM ? HAS_I8MM : 0) |
           (getauxval(AT_HWCAP2) & BF16 ? HAS_ARM_BF16 : 0);
}
#else
#error "Tenon runs on x86-64 and aarch64"
#endif
