// Finding a library that Tenon opens at run time, such as LLVM or the CUDA driver.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef struct Library {
    void *handle;                     // NULL until it is open
    char path[FILENAME_MAX + 64];     // of its file, or else the name that was tried
    char failure[FILENAME_MAX + 320]; // why it cannot be used; empty if it can
} Library;

// Comes before the others. In a fully static program it sets the failure, and returns true.
bool library_is_out_of_reach(Library *library, const char *title);

// If the environment variable is set, tries the file that it names, and returns true even if that
// fails: the user wants no other.
bool library_from_variable(Library *library, const char *variable);

// These return whether they opened it. A file that is there but will not open sets the failure,
// until another does. They look:
// - among the libraries that the process has loaded;
// - in the directory of the shared library or the program that Tenon is part of, and in ../lib;
// - in the system's places, then in those given to tenon_add_library_directory.
bool library_from_process(Library *library, const char *name);
bool library_from_beside_tenon(Library *library, const char *name);
bool library_from_directories(Library *library, const char *name);
