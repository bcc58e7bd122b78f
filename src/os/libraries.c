#include "os/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

void *library_open(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL);
}

const char *library_error(void) {
    return dlerror();
}

void *library_open_if_loaded(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
}

void library_open_beside(const char *path, const char *pattern) {
    const char *slash = strrchr(path, '/');
    char whole[PATH_MAX];
    if (!slash ||
        snprintf(whole, PATH_MAX, "%.*s/%s", (int)(slash - path), path, pattern) >= PATH_MAX)
        return;
    glob_t found = {0};
    if (glob(whole, 0, NULL, &found) == 0)
        library_open(found.gl_pathv[0]);
    globfree(&found);
}

bool library_function(void *library, const char *name, void *pointer) {
    void *address = dlsym(library, name);
    memcpy(pointer, (const void *)&address, sizeof address);
    return address;
}
