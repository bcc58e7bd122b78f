// The form of the files that hold kernels: a line that says what the file is, then records, each
// a 64-bit length and that many bytes, then the XXH3 128-bit hash of all that. Lengths are
// little-endian, as every machine is that Tenon runs on.
#pragma once

#include "base/text.h"
#include "os/files.h"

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

// Returns 0 or an errno, as path_regular_facts does.
int read_whole_file(Arena *arena, File directory, const char *path, Bytes *bytes, FileFacts *facts);
