#include "os/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(CURRENT_DIRECTORY == AT_FDCWD, "it is passed to the system as it is");

static int error_of(int result) {
    return result < 0 ? errno : 0;
}

static FileFacts facts_of(const struct stat *status) {
    return (FileFacts){.is_regular = S_ISREG(status->st_mode),
                       .is_directory = S_ISDIR(status->st_mode),
                       .others_can_write = status->st_mode & (S_IWGRP | S_IWOTH),
                       .is_own = status->st_uid == geteuid(),
                       .owner = status->st_uid,
                       .bytes = status->st_size,
                       .modified = status->st_mtim};
}

// ---- By path ----

int path_open(File directory, const char *path, OpenMode mode, File *file) {
    static const int FLAGS[] = {
        [OPEN_TO_READ_AT_ONCE] = O_NONBLOCK, [OPEN_DIRECTORY] = O_DIRECTORY};
    *file = openat(directory, path, O_RDONLY | O_CLOEXEC | FLAGS[mode]);
    return error_of(*file);
}

int path_regular_facts(File directory, const char *path, FileFacts *facts) {
    struct stat status = {0};
    int error = error_of(fstatat(directory, path, &status, 0));
    *facts = facts_of(&status);
    if (error || facts->is_regular)
        return error;
    return facts->is_directory ? EISDIR : ESPIPE;
}

int path_resolve(const char *path, char real[REAL_PATH_BYTES]) {
    _Static_assert(REAL_PATH_BYTES >= PATH_MAX, "realpath may write that much");
    return realpath(path, real) ? 0 : errno;
}

// Only the last step's error counts: one that exists may lie in a directory that is not writable.
int path_make_directories(File directory, const char *path) {
    char prefix[PATH_MAX];
    if (snprintf(prefix, sizeof prefix, "%s", path) >= PATH_MAX)
        return ENAMETOOLONG;
    for (char *slash = strchr(prefix, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdirat(directory, prefix, 0700);
        *slash = '/';
    }
    int error = error_of(mkdirat(directory, path, 0700));
    return error == EEXIST ? 0 : error;
}

static int write_and_close(File file, const char *bytes, size_t length) {
    int error = 0;
    size_t done = 0;
    while (done < length && !error) {
        ssize_t written = write(file, bytes + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            error = errno;
    }
    int closing_error = error_of(close(file));
    return error ? error : closing_error;
}

// The bytes go to a temporary file, which is then renamed. Its name is random, since processes in
// different containers may have the same number.
int path_replace(File directory, const char *path, const char *bytes, size_t length,
                 bool is_private) {
    FileFacts facts;
    int error = path_regular_facts(directory, path, &facts);
    if (error == EISDIR || error == ESPIPE)
        return error;
    uint64_t suffix = 0;
    if (getrandom(&suffix, sizeof suffix, 0) < 0)
        return errno;
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s.%016" PRIx64, path, suffix) >= PATH_MAX)
        return ENAMETOOLONG;
    File file = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                       is_private ? 0600 : 0666);
    if (file < 0)
        return errno;
    error = write_and_close(file, bytes, length);
    if (!error)
        error = error_of(renameat(directory, temporary, directory, path));
    if (error)
        unlinkat(directory, temporary, 0);
    return error;
}

void path_touch(File directory, const char *path) {
    utimensat(directory, path, NULL, 0);
}

typedef struct Listed {
    const char *name;
    struct timespec modified;
    int64_t bytes;
} Listed;

static int compare_ages(const void *left, const void *right) {
    struct timespec a = ((const Listed *)left)->modified;
    struct timespec b = ((const Listed *)right)->modified;
    int64_t later = a.tv_sec != b.tv_sec ? a.tv_sec - b.tv_sec : a.tv_nsec - b.tv_nsec;
    return (later > 0) - (later < 0);
}

static void delete_oldest(File folder, Listed *files, int count, int64_t limit) {
    qsort(files, (size_t)count, sizeof *files, compare_ages);
    int64_t total = 0;
    for (int i = count - 1; i >= 0; i--) {
        total += files[i].bytes;
        if (total > limit)
            unlinkat(folder, files[i].name, 0);
    }
}

// A file that another process deletes meanwhile has no status, and is left out.
void path_trim(File directory, const char *folder, bool (*counts)(const char *name),
               int64_t limit) {
    enum { BLOCK_BYTES = 4096 }; // sizes are rounded up to this, as on the disk
    File opened;
    if (path_open(directory, folder, OPEN_DIRECTORY, &opened) != 0)
        return;
    struct dirent **entries = NULL;
    int entry_count = scandirat(opened, ".", &entries, NULL, NULL);
    Listed *files = entry_count > 0 ? malloc((size_t)entry_count * sizeof *files) : NULL;
    if (files) {
        int count = 0;
        for (int i = 0; i < entry_count; i++) {
            const char *name = entries[i]->d_name;
            struct stat status;
            if (counts(name) && fstatat(opened, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
                files[count++] =
                    (Listed){name, status.st_mtim,
                             (status.st_size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES};
        }
        delete_oldest(opened, files, count, limit);
    }
    for (int i = 0; i < entry_count; i++)
        free(entries[i]);
    free((void *)entries);
    free(files);
    close(opened);
}

// ---- Open files ----

int file_facts(File file, FileFacts *facts) {
    struct stat status = {0};
    int error = error_of(fstat(file, &status));
    *facts = facts_of(&status);
    return error;
}

int file_read(File file, int64_t offset, char *bytes, size_t wanted, size_t *got) {
    *got = 0;
    while (*got < wanted) {
        ssize_t more = offset == FROM_POSITION
                           ? read(file, bytes + *got, wanted - *got)
                           : pread(file, bytes + *got, wanted - *got, offset + (off_t)*got);
        if (more == 0)
            break;
        if (more > 0)
            *got += (size_t)more;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int file_map(File file, size_t length, void **pages) {
    void *mapped = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapped == MAP_FAILED)
        return errno;
    *pages = mapped;
    return 0;
}

void file_close(File file) {
    if (file != NO_FILE)
        close(file);
}

bool stream_bytes_left(FILE *stream, size_t *bytes) {
    FileFacts facts;
    if (file_facts(fileno(stream), &facts) != 0 || !facts.is_regular)
        return false;
    *bytes = (size_t)(facts.bytes - ftello(stream));
    return true;
}

// The file is opened for each line, so a forked child writes its own. Its name can be guessed, so
// a link that someone has put there is refused.
int perf_map_add(const void *code, size_t bytes, const char *name, char path[PERF_PATH_BYTES]) {
    snprintf(path, PERF_PATH_BYTES, "/tmp/perf-%ld.map", (long)getpid());
    File file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return errno;
    int error = error_of(dprintf(file, "%" PRIxPTR " %zx %s\n", (uintptr_t)code, bytes, name));
    close(file);
    return error;
}
