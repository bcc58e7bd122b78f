// Part of the wheel's `tenon` command. The code generator is in the package, whose place depends on
// the version of Python that installed the wheel. So the command looks for it, from its own place.
#include <tenon.h>

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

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

// A copy of the command in /tmp/tools would look in /tmp/lib, which anyone can make.
static bool have_one_owner(const char *first, const char *second) {
    struct stat a, b;
    return !stat(first, &a) && !stat(second, &b) && a.st_uid == b.st_uid;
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
        if (glob(pattern, 0, NULL, &found) == 0 && have_one_owner(found.gl_pathv[0], command)) {
            *strrchr(found.gl_pathv[0], '/') = '\0';
            if (have_one_owner(found.gl_pathv[0], command))
                tenon_add_library_directory(found.gl_pathv[0]);
        }
        globfree(&found);
    }
}
