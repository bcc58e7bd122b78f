// Opening shared libraries at run time.
#ifndef TENON_BASE_LIBRARIES_H
#define TENON_BASE_LIBRARIES_H

#include <limits.h>
#include <stdbool.h>

typedef char LibraryPath[PATH_MAX + 64];

// From the system's places, or else from a directory of tenon_add_library_directory's. NULL if it
// is in none. `opened` gets the name by which it was found.
void *library_find(const char *name, LibraryPath opened);
// Sets a pointer to a function, which may be to NULL, and says whether there is one.
bool library_function(void *library, const char *name, void *pointer);

#endif
