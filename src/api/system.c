// What tenon.h says about the process as a whole.
#include "base/parallel.h"
#include "code/disk.h"
#include "code/routines.h"
#include "os/pages.h"
#include "os/spare_buffers.h"
#include "target/target.h"

const char *tenon_version(void) {
    return TENON_VERSION;
}

static void open_generator(void *library) {
    must(CPU_TARGET.generator->open(library));
}

static void describe_system(Text *text, const void *unused) {
    (void)unused;
    const Machine *machine = machine_native();
    const char *library = NULL;
    text_print(text, "version: %s\n", tenon_version());
    text_print(text, "cpu: %s, %d-bit vectors\n", machine->name, 8 * machine->vector_bytes);
    text_print(text, "threads: %d\n", pool_thread_count());
    if (!machine->cpu)
        text_print(text, "code generator: none (%s)\n", CPU_TOO_OLD);
    else if (attempt_without_forks(open_generator, (void *)&library) == TENON_OK)
        text_print(text, "code generator: %s\n", library);
    else
        text_print(text, "code generator: none (%s)\n", tenon_last_error());
    text_print(text, "build: %s\ndisk cache: ", BUILD_NAME);
    disk_describe(text);
    text_print(text, "\n");
}

tenon_status tenon_describe_system(char **text) {
    NOT_NULL(text);
    return text_produce(describe_system, NULL, text);
}

tenon_status tenon_synchronize(void) {
    return targets_synchronize();
}

void tenon_trim(void) {
    routines_trim();
    targets_trim();
    buffers_trim();
    pages_trim();
}
