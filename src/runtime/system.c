// What tenon.h says about the process as a whole.
#include "base/pool.h"
#include "target/cpu/cpu.h"
#include "target/cpu/llvm.h"

const char *tenon_version(void) {
    return TENON_VERSION;
}

static void describe_system(Text *text, const void *unused) {
    (void)unused;
    const Machine *machine = machine_host();
    const char *library = NULL;
    text_print(text, "version: %s\n", tenon_version());
    text_print(text, "cpu: %s, %d-bit vectors\n", machine->name, 8 * machine->vector_bytes);
    text_print(text, "threads: %d\n", pool_thread_count());
    if (llvm_open(&library) == TENON_OK)
        text_print(text, "code generator: %s\n", library);
    else
        text_print(text, "code generator: none (%s)\n", tenon_last_error());
}

tenon_status tenon_describe_system(char **text) {
    return text_produce(describe_system, NULL, text);
}
