// Debian compiled LLVM for glibc 2.36, and it names three things that 2.28 lacks. They are defined
// here, for this library alone. Were there another, the link would fail.
#include <stdint.h>
#include <sys/random.h>

// Lets libstdc++ count references without atomics. False is always safe.
char __libc_single_threaded = 0; // NOLINT(bugprone-reserved-identifier): the name is glibc's

// For the names of temporary files, which a compilation to memory does not make.
uint32_t arc4random(void) {
    uint32_t number = 0;
    return getrandom(&number, sizeof number, 0) == sizeof number ? number : 0;
}

// For reports of each pass's time and memory, which Tenon never turns on.
struct mallinfo2 {
    size_t counts[10];
};

struct mallinfo2 mallinfo2(void) {
    return (struct mallinfo2){0};
}
