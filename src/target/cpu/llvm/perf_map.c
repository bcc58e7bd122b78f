#include "target/cpu/llvm/perf_map.h"

#include "base/log.h"
#include "os/files.h"
#include "os/process.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The file is opened for each line, so a forked child writes its own. Its name can be guessed, so
// a link that someone has put there is refused.
void perf_map_add(const void *code, size_t bytes, const char *name) {
    static atomic_bool has_warned;
    const char *asked = getenv("TENON_PERF_MAP");
    if (!asked || strcmp(asked, "1") != 0)
        return;
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%ld.map", process_number());
    File file;
    int error = path_open(CURRENT_DIRECTORY, path, OPEN_TO_APPEND_PRIVATE, &file);
    if (!error)
        error = file_print(file, "%" PRIxPTR " %zx %s\n", (uintptr_t)code, bytes, name);
    file_close(file);
    if (error && !atomic_exchange(&has_warned, true)) {
        char message[256];
        snprintf(message, sizeof message, "%s: %s; perf will not name kernels", path,
                 strerror(error));
        log_warning(message);
    }
}
