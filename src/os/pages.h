// Memory for tensors, for files and for generated code.
#pragma once

#include <stddef.h>

// A cache line, and the widest vector.
enum { TENSOR_ALIGNMENT = 64 };

// Aligned and uninitialised, or NULL. Release it with `free`.
void *pages_allocate(size_t bytes);
// Gives the system back what `free` has been keeping for later.
void pages_trim(void);

// Asks for huge pages under a large buffer that has not been touched yet. Faulting 4 KiB pages in
// takes several times as long as the kernel that fills them.
void pages_prefer_huge(void *memory, size_t bytes);

// Whole pages that nothing else shares, or NULL.
void *pages_map(size_t bytes);
// Makes mapped pages executable, and no longer writable. Returns 0 or an errno.
int pages_make_executable(void *pages, size_t bytes);
// Does nothing for NULL.
void pages_unmap(void *pages, size_t bytes);
