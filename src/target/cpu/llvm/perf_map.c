#include "target/cpu/llvm/perf_map.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The file is opened for each line, so a forked child writes its own. Its name can be guessed, so
// a link that someone has put there is refused.
void perf_map_add(const void *code, size_t bytes, const char *name) {
    static atomic_bool has_warned;
    const char *asked = getenv("TENON_PERF_MAP");
    if (!asked || strcmp(asked, "1") != 0)
        return;
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%ld.map", (long)getpid());
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    if ((file < 0 || dprintf(file, "%" PRIxPTR " %zx %s\n", (uintptr_t)code, bytes, name) < 0) &&
        !atomic_exchange(&has_warned, true)) {
        char message[256];
        snprintf(message, sizeof message, "%s: %s; perf will not name kernels", path,
                 strerror(errno));
        log_warning(message);
    }
    if (file >= 0)
        close(file);
}
