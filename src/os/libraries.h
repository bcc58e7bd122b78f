// Opening shared libraries at run time. A library is never closed.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// Whether the program is fully static. It then opens nothing, since a library would bring a second
// C library with it, which crashes as soon as it meets the first one's threads or locale.
bool program_is_static(void);
// The directory of the shared library or the program that Tenon is part of. False if it is unknown.
bool own_directory(char directory[FILENAME_MAX]);

// Takes a path, or a name to seek in the system's places. NULL if it fails, and then library_error
// says why.
void *library_open(const char *name);
const char *library_error(void);
// NULL unless the process has loaded it already.
void *library_open_if_loaded(const char *name);
// The file of an open library, even if it was opened by its name alone. NULL if that is not known.
const char *library_file(void *library);
// Opens the library with this name in the directory of `path`, if there is one.
void library_open_beside(const char *path, const char *name);

// Sets the function pointer at `pointer`, and says whether there is such a function.
bool library_function(void *library, const char *name, void *pointer);
