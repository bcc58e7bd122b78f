// Files and directories. A function that returns an int gives 0 for success, or else an errno. A
// relative path starts from the open `directory` that comes before it.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

// An open file or directory. Programs that the process executes do not inherit it.
typedef int File;
enum { NO_FILE = -1, CURRENT_DIRECTORY = -100 };

typedef struct FileFacts {
    bool is_regular; // not a directory, a pipe or a device
    bool is_directory;
    bool others_can_write;
    int64_t owner; // as process_user gives it
    int64_t bytes;
    struct timespec modified;
} FileFacts;

// ---- By path ----

// Only its owner can read or write a "private" file.
typedef enum OpenMode {
    OPEN_TO_READ,
    OPEN_TO_READ_AT_ONCE, // does not wait for a pipe to get a writer
    OPEN_DIRECTORY,
    OPEN_NEW, // to write; fails if the file exists
    OPEN_NEW_PRIVATE,
    OPEN_TO_APPEND_PRIVATE // creates the file if need be; refuses a symbolic link
} OpenMode;

// Sets `file`, to NO_FILE if it fails.
int path_open(File directory, const char *path, OpenMode mode, File *file);
int path_facts(File directory, const char *path, FileFacts *facts);
// Makes a private directory. It is no error if something has that name already.
int path_make_directory(File directory, const char *path);
// Replaces what was at `to`, in one step.
int path_rename(File directory, const char *from, const char *to);
void path_delete(File directory, const char *path);
// Sets the time of modification to now.
void path_touch(File directory, const char *path);

// ---- Open files ----

int file_facts(File file, FileFacts *facts);
// These get fewer bytes than `wanted` only at the end of the file. Several threads may use
// file_read_at at once.
int file_read(File file, char *bytes, size_t wanted, size_t *got);
int file_read_at(File file, int64_t offset, char *bytes, size_t wanted, size_t *got);
int file_write(File file, const char *bytes, size_t length);
int file_print(File file, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Read-only pages that show the file's first bytes. Release them with pages_unmap.
int file_map(File file, size_t length, void **pages);
// Does nothing for NO_FILE.
int file_close(File file);

// The bytes that are left to read. False if that cannot be known, as for a pipe.
bool stream_bytes_left(FILE *stream, size_t *bytes);

// ---- Listing a directory ----

typedef struct FileListing FileListing;

// NULL if it cannot be opened.
FileListing *listing_open(File directory, const char *path);
// The next name, which lasts until the next call, or NULL. The facts of a symbolic link are its
// own, not its target's.
const char *listing_next(FileListing *listing, FileFacts *facts);
// Does nothing for NULL.
void listing_close(FileListing *listing);
