// The form of the files that hold kernels: a line that says what the file is, then records, each
// a 64-bit length and that many bytes, then the XXH3 128-bit hash of all that. Lengths are
// little-endian, as every machine is that Tenon runs on.
#ifndef TENON_STORE_RECORDS_H
#define TENON_STORE_RECORDS_H

#include "base/text.h"

#include <sys/stat.h>

// "0.1.0+" and a hash of the library's sources. Code is used only by the build that generated it.
extern const char BUILD_NAME[];

#ifdef TENON_KERNEL_FILES
enum { HAS_KERNEL_FILES = true };
#else
enum { HAS_KERNEL_FILES = false }; // then whatever needs a hash fails
#endif

typedef ARRAY(Bytes) Records;

Bytes records_pack(Arena *arena, const char *first_line, Records records);
// False if the bytes are not whole and unchanged. The records point into them.
bool records_unpack(Arena *arena, const char *first_line, Bytes bytes, Records *records);

// 32 hexadecimal digits.
const char *hash_text(Arena *arena, Bytes bytes);

// These take paths as `openat` does, and return 0 or an errno. Only a regular file is read or
// replaced. Other processes see the old file or the new one, whole, even if this one is killed.
int file_read(Arena *arena, int directory, const char *path, Bytes *bytes, struct stat *facts);
int file_replace(Arena *arena, int directory, const char *path, Bytes bytes, mode_t mode);

#endif
