// Finding a library that Tenon opens at run time, such as LLVM or the CUDA driver.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef struct Library {
    void *handle;                     // NULL until it is open
    char path[FILENAME_MAX + 64];     // as it was opened
    char failure[FILENAME_MAX + 320]; // why it cannot be used; empty if it can
} Library;

// If the environment variable is set, tries the file that it names, and returns true even if that
// fails: the user wants no other.
bool library_from_variable(Library *library, const char *variable);

// These return whether they opened it. The first takes only a library that the process has loaded.
// The second looks in the system's places, then in those given to tenon_add_library_directory.
bool library_from_process(Library *library, const char *name);
bool library_from_directories(Library *library, const char *name);
