#include "os/pages.h"

#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, LARGE_BUFFER = 2 * HUGE_PAGE };

void *pages_allocate(size_t bytes) {
    void *memory = NULL;
    size_t alignment = bytes >= LARGE_BUFFER ? HUGE_PAGE : TENSOR_ALIGNMENT;
    if (posix_memalign(&memory, alignment, bytes ? bytes : 1) != 0)
        return NULL;
    pages_prefer_huge(memory, bytes);
    return memory;
}

void pages_prefer_huge(void *memory, size_t bytes) {
    if (bytes < LARGE_BUFFER)
        return;
    size_t skip = -(uintptr_t)memory % HUGE_PAGE;
    (void)madvise((char *)memory + skip, (bytes - skip) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void pages_trim(void) {
    malloc_trim(0);
}

void *pages_map(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

int pages_make_executable(void *pages, size_t bytes) {
    if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) != 0)
        return errno;
    __builtin___clear_cache(pages, (char *)pages + bytes);
    return 0;
}

void pages_unmap(void *pages, size_t bytes) {
    if (pages)
        munmap(pages, bytes);
}

size_t page_bytes(void) {
    return (size_t)getpagesize();
}

void pages_drop(void *pages, size_t bytes) {
    (void)madvise(pages, bytes, MADV_DONTNEED);
}

// Linux frees a part of a huge page only once memory is short, unless that page has been split.
// Calling a part of it cold splits it.
static void split_huge_page(char *page) {
    enum { COLD = 20 }; // MADV_COLD, which the old headers that the wheel is built with lack
    (void)madvise(page, page_bytes(), COLD);
}

bool pages_give_back(void *pages, size_t bytes) {
    split_huge_page(pages);
    split_huge_page((char *)pages + bytes - page_bytes());
    if (mprotect(pages, bytes, PROT_NONE) != 0)
        return false;
    pages_drop(pages, bytes);
    return true;
}

bool pages_reopen(void *pages, size_t bytes) {
    return mprotect(pages, bytes, PROT_READ | PROT_WRITE) == 0;
}

void pages_avoid_huge(void *pages, size_t bytes) {
    (void)madvise(pages, bytes, MADV_NOHUGEPAGE);
}
