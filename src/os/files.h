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
    bool is_own; // it belongs to the user of this process
    bool others_can_write;
    int64_t owner; // 0 for root
    int64_t bytes;
    struct timespec modified;
} FileFacts;

// ---- By path ----

typedef enum OpenMode {
    OPEN_TO_READ,
    OPEN_TO_READ_AT_ONCE, // does not wait for a pipe to get a writer
    OPEN_DIRECTORY
} OpenMode;

// Sets `file`, to NO_FILE if it fails.
int path_open(File directory, const char *path, OpenMode mode, File *file);
// Fails for what is not a regular file: with EISDIR for a directory, and otherwise with ESPIPE.
int path_regular_facts(File directory, const char *path, FileFacts *facts);
// The absolute path of what exists, with no symbolic link, "." or ".." in it.
enum { REAL_PATH_BYTES = 4096 };
int path_resolve(const char *path, char real[REAL_PATH_BYTES]);
// As `mkdir -p`, but only their owner can enter them. It is no error if something else has the
// name.
int path_make_directories(File directory, const char *path);
// Writes a whole file. Other processes see the old file or the new one, whole, even if this one is
// killed. Only its owner can read or write a private one.
int path_replace(File directory, const char *path, const char *bytes, size_t length,
                 bool is_private);
// Sets the time of modification to now.
void path_touch(File directory, const char *path);
// Of the files in a folder whose names pass the test, deletes the oldest until the rest take at
// most `limit` bytes of disk. What it cannot do, it leaves undone.
void path_trim(File directory, const char *folder, bool (*counts)(const char *name), int64_t limit);

// ---- Open files ----

enum { FROM_POSITION = -1 };

int file_facts(File file, FileFacts *facts);
// Gets fewer bytes than `wanted` only at the end of the file. Several threads may read at once,
// unless the offset is FROM_POSITION, which a pipe needs: that goes on where the last read ended.
int file_read(File file, int64_t offset, char *bytes, size_t wanted, size_t *got);
// Read-only pages that show the file's first bytes. Release them with pages_unmap.
int file_map(File file, size_t length, void **pages);
// Does nothing for NO_FILE.
void file_close(File file);

// The bytes that are left to read. False if that cannot be known, as for a pipe.
bool stream_bytes_left(FILE *stream, size_t *bytes);

// Names generated code for Linux's `perf`, by a line in /tmp/perf-PID.map. Gives that path.
enum { PERF_PATH_BYTES = 64 };
int perf_map_add(const void *code, size_t bytes, const char *name, char path[PERF_PATH_BYTES]);
