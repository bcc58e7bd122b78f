// Part of the wheel's `tenon` command. The code generator is in the package, whose place depends on
// the version of Python that installed the wheel. So the command looks for it, from its own place.
#include <tenon.h>

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

static const char *const PACKAGE_PATTERNS[] = {
    "../lib*/python3*/*-packages/tenon", // an environment, the system, or pip's --user
    "../tenon",                          // pip's --target
};

// The directory that holds `file`, as a pattern that matches nothing else.
static void quote_directory(const char *file, char *pattern) {
    for (const char *end = strrchr(file, '/'); file < end; file++) {
        if (strchr("*?[\\", *file))
            *pattern++ = '\\';
        *pattern++ = *file;
    }
    *pattern = '\0';
}

__attribute__((constructor)) static void find_package(void) {
    char command[PATH_MAX];
    char directory[2 * PATH_MAX];
    // A chroot may have no /proc.
    if (!realpath("/proc/self/exe", command) &&
        !realpath((const char *)getauxval(AT_EXECFN), command))
        return;
    quote_directory(command, directory);
    for (size_t i = 0; i < sizeof PACKAGE_PATTERNS / sizeof *PACKAGE_PATTERNS; i++) {
        char pattern[3 * PATH_MAX];
        snprintf(pattern, sizeof pattern, "%s/%s/libtenon-llvm.so", directory, PACKAGE_PATTERNS[i]);
        glob_t found;
        if (glob(pattern, 0, NULL, &found) == 0) {
            *strrchr(found.gl_pathv[0], '/') = '\0';
            tenon_add_library_directory(found.gl_pathv[0]);
        }
        globfree(&found);
    }
}
