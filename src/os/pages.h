// Memory for tensors.
#ifndef TENON_BASE_PAGES_H
#define TENON_BASE_PAGES_H

#include <stddef.h>

// A cache line, and the widest vector.
enum { TENSOR_ALIGNMENT = 64 };

// Aligned and uninitialised, or NULL. Release it with `free`.
void *pages_allocate(size_t bytes);

// Asks for huge pages under a large buffer that has not been touched yet. Faulting 4 KiB pages in
// takes several times as long as the kernel that fills them.
void pages_prefer_huge(void *memory, size_t bytes);

#endif
