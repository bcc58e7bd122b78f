// Each way of finding a library records the path that it tried, for later messages.
#include "base/library.h"

#include "base/status.h"
#include "os/files.h"
#include "os/libraries.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DIRECTORIES = 8 };

static char directories[MAX_DIRECTORIES][FILENAME_MAX];
static int directory_count;

tenon_status tenon_add_library_directory(const char *path) {
    NOT_NULL(path);
    for (int i = 0; i < directory_count; i++)
        if (!strcmp(directories[i], path))
            return TENON_OK;
    if (strlen(path) >= FILENAME_MAX)
        return set_error(TENON_ERROR_INVALID, "the library directory's path is too long");
    if (directory_count == MAX_DIRECTORIES)
        return set_error(TENON_ERROR_INVALID, "there can be only %d library directories",
                         MAX_DIRECTORIES);
    snprintf(directories[directory_count++], FILENAME_MAX, "%s", path);
    return TENON_OK;
}

static bool open_with(Library *library, void *(*open)(const char *), const char *name) {
    library->handle = open(name);
    const char *file = library->handle ? library_file(library->handle) : NULL;
    snprintf(library->path, sizeof library->path, "%s", file ? file : name);
    if (library->handle)
        *library->failure = '\0';
    return library->handle;
}

static bool open_in(Library *library, const char *directory, const char *name) {
    char path[sizeof library->path];
    FileFacts facts;
    if (snprintf(path, sizeof path, "%s/%s", directory, name) < 0 ||
        path_regular_facts(CURRENT_DIRECTORY, path, &facts) != 0)
        return false;
    if (!open_with(library, library_open, path))
        snprintf(library->failure, sizeof library->failure, "%s cannot be opened (%s)", name,
                 library_error());
    return library->handle;
}

bool library_is_out_of_reach(Library *library, const char *title) {
    if (!program_is_static())
        return false;
    snprintf(library->failure, sizeof library->failure, "a fully static program cannot open %s",
             title);
    return true;
}

bool library_from_variable(Library *library, const char *variable) {
    const char *named = getenv(variable);
    if (!named || !*named)
        return false;
    if (!open_with(library, library_open, named))
        snprintf(library->failure, sizeof library->failure, "%s cannot be opened (%s)", variable,
                 library_error());
    return true;
}

bool library_from_process(Library *library, const char *name) {
    return open_with(library, library_open_if_loaded, name);
}

static bool find_facts(const char *path, OpenMode mode, FileFacts *facts) {
    File file;
    bool found = !path_open(CURRENT_DIRECTORY, path, mode, &file) && !file_facts(file, facts);
    file_close(file);
    return found;
}

static bool is_trusted(const char *path, OpenMode mode, int64_t installer) {
    FileFacts facts;
    return find_facts(path, mode, &facts) &&
           (facts.is_own || facts.owner == 0 || facts.owner == installer);
}

// Nobody has named this place, and for a program in /tmp/build it is /tmp/lib, which anyone can
// make. So it must belong to this user, to root, or to whoever installed Tenon.
static bool open_unnamed(Library *library, const char *directory, const char *name,
                         int64_t installer) {
    char path[FILENAME_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    return is_trusted(directory, OPEN_DIRECTORY, installer) &&
           is_trusted(path, OPEN_TO_READ_AT_ONCE, installer) && open_in(library, directory, name);
}

bool library_from_beside_tenon(Library *library, const char *name) {
    char directory[FILENAME_MAX];
    char libraries[FILENAME_MAX + 8];
    FileFacts own;
    if (!own_directory(directory) || !find_facts(directory, OPEN_DIRECTORY, &own))
        return false;
    snprintf(libraries, sizeof libraries, "%s/../lib", directory);
    return open_unnamed(library, directory, name, own.owner) ||
           open_unnamed(library, libraries, name, own.owner);
}

bool library_from_directories(Library *library, const char *name) {
    if (open_with(library, library_open, name))
        return true;
    for (int i = 0; i < directory_count; i++)
        if (open_in(library, directories[i], name))
            return true;
    return false;
}
