#include "os/process.h"

#include <errno.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

double monotonic_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int system_random(uint64_t *bits) {
    return getrandom(bits, sizeof *bits, 0) < 0 ? errno : 0;
}

long process_number(void) {
    return getpid();
}

int64_t process_user(void) {
    return geteuid();
}

Locale locale_enter_plain(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    return plain ? uselocale(plain) : NULL;
}

void locale_restore(Locale previous) {
    freelocale(uselocale(previous));
}
