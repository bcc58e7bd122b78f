// A kernel's source and library are named by a hash of all that went into them. Each is written
// under a name of this thread's own and then renamed, so processes can share the directory.
#include "host_code.h"

#include "calls.h"

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const COMMAND[] = {
    HOST_COMPILER,
    "-std=c++17",
    // Against -O0, this compiles about a fifth slower and runs up to twice as fast.
    "-O1",
    "-w",
    "-pipe",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fsigned-char",
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    "-fsanitize=thread,alignment,bounds-strict",
    "-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
    // The C and maths libraries are reached through this one, and no sanitizer's runtime is wanted.
    "-nostdlib",
    // Fewer mappings, since a test may load many thousands of kernels.
    "-Wl,-z,noseparate-code,-z,norelro,--no-as-needed",
    "-xc++",
    (HARNESS_DIRECTORY "/kernel.hpp"),
    "-xnone",
};
enum { COMMAND_LENGTH = sizeof COMMAND / sizeof *COMMAND };

static uint64_t hash_file(uint64_t hash, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return hash;
    char chunk[4096];
    while (!feof(file) && !ferror(file))
        hash = hash_bytes(hash, chunk, fread(chunk, 1, sizeof chunk, file));
    fclose(file);
    return hash;
}

static uint64_t key_of(const char *source) {
    uint64_t hash = hash_bytes(HASH_START, source, strlen(source));
    for (int i = 0; i < COMMAND_LENGTH; i++)
        hash = hash_bytes(hash, COMMAND[i], strlen(COMMAND[i]));
    hash = hash_file(hash, HARNESS_DIRECTORY "/kernel.hpp");
    return hash_file(hash, HARNESS_DIRECTORY "/emulator.h");
}

static bool write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    if (!file)
        return false;
    bool written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written;
}

static bool succeeds(const char *const *command) {
    pid_t child;
    if (posix_spawn(&child, command[0], NULL, NULL, (char *const *)command, environ) != 0)
        return false;
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status == 0;
}

static bool compile(const char *file, const char *name, const char *output) {
    Dl_info self;
    if (!dladdr(COMMAND, &self))
        return false;
    char *source_option = formatted("-DKERNEL_SOURCE=\"%s\"", file);
    char *name_option = formatted("-DKERNEL_NAME=%s", name);
    const char *command[] = {[COMMAND_LENGTH] = self.dli_fname,
                             "-iquote.",
                             source_option,
                             name_option,
                             "-o",
                             output,
                             NULL};
    memcpy(command, COMMAND, sizeof COMMAND);
    bool compiled = succeeds(command);
    free(source_option);
    free(name_option);
    return compiled;
}

static bool build(const char *source, const char *name, const char *file, const char *library) {
    char *draft = formatted("%s.%d", library, (int)gettid());
    bool built = write_file(draft, source) && rename(draft, file) == 0 &&
                 compile(file, name, draft) && rename(draft, library) == 0;
    free(draft);
    return built;
}

const EmulatedKernel *load_host_code(const char *source, const char *name, char **file) {
    const char *directory = setting("STAND_IN_CACHE", DEFAULT_CACHE);
    mkdir(directory, 0777);
    unsigned long long key = key_of(source);
    *file = formatted("%s/%016llx.cu", directory, key);
    char *library = formatted("%s/%016llx.so", directory, key);
    bool built = access(library, R_OK) == 0 || build(source, name, *file, library);
    void *handle = built ? dlopen(library, RTLD_NOW | RTLD_LOCAL) : NULL;
    free(library);
    REQUIRE(built, NULL, "%s cannot be written, or does not compile for the host", *file);
    REQUIRE(handle, NULL, "%s", dlerror());
    return dlsym(handle, "emulated_kernel");
}
