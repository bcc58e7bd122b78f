#include "os/libraries.h"

#include "base/status.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DIRECTORIES = 8 };

static char directories[MAX_DIRECTORIES][PATH_MAX];
static int directory_count;

tenon_status tenon_add_library_directory(const char *path) {
    for (int i = 0; i < directory_count; i++)
        if (!strcmp(directories[i], path))
            return TENON_OK;
    if (strlen(path) >= PATH_MAX)
        return set_error(TENON_ERROR_INVALID, "the library directory's path is too long");
    if (directory_count == MAX_DIRECTORIES)
        return set_error(TENON_ERROR_INVALID, "there can be only %d library directories",
                         MAX_DIRECTORIES);
    snprintf(directories[directory_count++], PATH_MAX, "%s", path);
    return TENON_OK;
}

void *library_find(const char *name, LibraryPath opened) {
    snprintf(opened, sizeof(LibraryPath), "%s", name);
    void *library = dlopen(opened, RTLD_LAZY | RTLD_LOCAL);
    for (int i = 0; i < directory_count && !library; i++)
        if (snprintf(opened, sizeof(LibraryPath), "%s/%s", directories[i], name) > 0)
            library = dlopen(opened, RTLD_LAZY | RTLD_LOCAL);
    return library;
}

bool library_function(void *library, const char *name, void *pointer) {
    void *address = dlsym(library, name);
    memcpy(pointer, (const void *)&address, sizeof address);
    return address;
}
