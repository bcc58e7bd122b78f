#include "os/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

// Any other program names its loader in a header.
bool program_is_static(void) {
    const ElfW(Phdr) *headers = (const ElfW(Phdr) *)getauxval(AT_PHDR);
    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        if (headers[i].p_type == PT_INTERP)
            return false;
    return true;
}

bool own_directory(char directory[FILENAME_MAX]) {
    static const char WITHIN_TENON = 0;
    Dl_info info;
    struct link_map *map = NULL;
    if (!dladdr1(&WITHIN_TENON, &info, (void **)&map, RTLD_DL_LINKMAP))
        return false;
    // A library's name may be relative to a directory that the process has left. Its origin is not.
    if (*map->l_name)
        return dlinfo(map, RTLD_DI_ORIGIN, directory) == 0;
    // Anyone could link a setuid program into a directory of their own. A chroot may have no /proc.
    if (getauxval(AT_SECURE) || (!realpath("/proc/self/exe", directory) &&
                                 !realpath((const char *)getauxval(AT_EXECFN), directory)))
        return false;
    *strrchr(directory, '/') = '\0';
    return true;
}

void *library_open(const char *name) {
    return program_is_static() ? NULL : dlopen(name, RTLD_LAZY | RTLD_LOCAL);
}

const char *library_error(void) {
    return dlerror();
}

void *library_open_if_loaded(const char *name) {
    return program_is_static() ? NULL : dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
}

const char *library_file(void *library) {
    const struct link_map *map = NULL;
    return dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : NULL;
}

void library_open_beside(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    char whole[PATH_MAX];
    if (slash && snprintf(whole, PATH_MAX, "%.*s/%s", (int)(slash - path), path, name) < PATH_MAX)
        library_open(whole);
}

bool library_function(void *library, const char *name, void *pointer) {
    void *address = dlsym(library, name);
    memcpy(pointer, (const void *)&address, sizeof address);
    return address;
}
