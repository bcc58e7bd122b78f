#include "os/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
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
                       .owner = status->st_uid,
                       .bytes = status->st_size,
                       .modified = status->st_mtim};
}

static int facts_at(File directory, const char *path, int flags, FileFacts *facts) {
    struct stat status = {0};
    int error = error_of(fstatat(directory, path, &status, flags));
    *facts = facts_of(&status);
    return error;
}

// ---- By path ----

int path_open(File directory, const char *path, OpenMode mode, File *file) {
    static const struct {
        int flags;
        mode_t permissions;
    } MODES[] = {
        [OPEN_TO_READ] = {O_RDONLY, 0},
        [OPEN_TO_READ_AT_ONCE] = {O_RDONLY | O_NONBLOCK, 0},
        [OPEN_DIRECTORY] = {O_RDONLY | O_DIRECTORY, 0},
        [OPEN_NEW] = {O_WRONLY | O_CREAT | O_EXCL, 0666},
        [OPEN_NEW_PRIVATE] = {O_WRONLY | O_CREAT | O_EXCL, 0600},
        [OPEN_TO_APPEND_PRIVATE] = {O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600},
    };
    *file = openat(directory, path, MODES[mode].flags | O_CLOEXEC, MODES[mode].permissions);
    return error_of(*file);
}

int path_facts(File directory, const char *path, FileFacts *facts) {
    return facts_at(directory, path, 0, facts);
}

int path_make_directory(File directory, const char *path) {
    int error = error_of(mkdirat(directory, path, 0700));
    return error == EEXIST ? 0 : error;
}

int path_rename(File directory, const char *from, const char *to) {
    return error_of(renameat(directory, from, directory, to));
}

void path_delete(File directory, const char *path) {
    unlinkat(directory, path, 0);
}

void path_touch(File directory, const char *path) {
    utimensat(directory, path, NULL, 0);
}

// ---- Open files ----

int file_facts(File file, FileFacts *facts) {
    struct stat status = {0};
    int error = error_of(fstat(file, &status));
    *facts = facts_of(&status);
    return error;
}

// A negative offset stands for the file's own position.
int file_read_at(File file, int64_t offset, char *bytes, size_t wanted, size_t *got) {
    *got = 0;
    while (*got < wanted) {
        ssize_t more = offset < 0 ? read(file, bytes + *got, wanted - *got)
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

int file_read(File file, char *bytes, size_t wanted, size_t *got) {
    return file_read_at(file, -1, bytes, wanted, got);
}

int file_write(File file, const char *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t written = write(file, bytes + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int file_print(File file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int error = error_of(vdprintf(file, format, arguments));
    va_end(arguments);
    return error;
}

int file_map(File file, size_t length, void **pages) {
    void *mapped = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapped == MAP_FAILED)
        return errno;
    *pages = mapped;
    return 0;
}

int file_close(File file) {
    return file == NO_FILE ? 0 : error_of(close(file));
}

bool stream_bytes_left(FILE *stream, size_t *bytes) {
    FileFacts facts;
    if (file_facts(fileno(stream), &facts) != 0 || !facts.is_regular)
        return false;
    *bytes = (size_t)(facts.bytes - ftello(stream));
    return true;
}

// ---- Listing a directory ----

FileListing *listing_open(File directory, const char *path) {
    File file;
    if (path_open(directory, path, OPEN_DIRECTORY, &file) != 0)
        return NULL;
    DIR *listing = fdopendir(file);
    if (!listing)
        close(file);
    return (FileListing *)listing;
}

// A file that another process deletes meanwhile has no facts, and is left out.
const char *listing_next(FileListing *listing, FileFacts *facts) {
    File directory = dirfd((DIR *)listing);
    if (directory < 0)
        return NULL;
    for (const struct dirent *entry; (entry = readdir((DIR *)listing));)
        if (facts_at(directory, entry->d_name, AT_SYMLINK_NOFOLLOW, facts) == 0)
            return entry->d_name;
    return NULL;
}

void listing_close(FileListing *listing) {
    if (listing)
        closedir((DIR *)listing);
}
