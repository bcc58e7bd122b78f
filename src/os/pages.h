// Memory for tensors, for files and for generated code.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// A cache line, and the widest vector.
enum { TENSOR_ALIGNMENT = 64 };

// Aligned and uninitialised, or NULL. Release it with `free`.
void *pages_allocate(size_t bytes);
// Gives the system back what `free` has been keeping for later.
void pages_trim(void);
// For fewer bytes than this, that costs more time than the memory is worth.
enum { WORTH_TRIMMING = 16 << 20 };

// Asks for huge pages under a large buffer that has not been touched yet. Faulting 4 KiB pages in
// takes several times as long as the kernel that fills them.
void pages_prefer_huge(void *memory, size_t bytes);

// Whole pages that nothing else shares, or NULL.
void *pages_map(size_t bytes);
// Makes mapped pages executable, and no longer writable. Returns 0 or an errno.
int pages_make_executable(void *pages, size_t bytes);
// Does nothing for NULL.
void pages_unmap(void *pages, size_t bytes);

// ---- Doing without mapped pages. Each range starts at the start of a page ----

size_t page_bytes(void);
// Frees their memory. A file's pages are read again when they are touched, and others become zeros.
void pages_drop(void *pages, size_t bytes);
// Drops them, and makes touching them end the process. If it cannot, it changes nothing.
bool pages_give_back(void *pages, size_t bytes);
// Makes them readable and writable again. What they held is lost.
bool pages_reopen(void *pages, size_t bytes);
// Keeps the system from filling in what is dropped, as it would to make a huge page.
void pages_avoid_huge(void *pages, size_t bytes);
