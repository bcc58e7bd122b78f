#include "fence.h"

#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

Fenced fence(DType dtype, int64_t count, int seed, bool at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = (size_t)(count * dtype_size(dtype));
    size_t usable = (bytes + page - 1) / page * page;
    char *mapping = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (usable) // qemu-user refuses an empty range
        assert_int_equal(mprotect(mapping + page, usable, PROT_READ | PROT_WRITE), 0);
    Fenced fenced = {mapping, usable + 2 * page, mapping + page + (at_end ? usable - bytes : 0)};
    for (int64_t i = 0; i < count; i++)
        scalar_store(dtype, fenced.elements, i, scalar_from_int(dtype, (i * 7 + seed) % 11 % 5));
    return fenced;
}

void fence_free(Fenced fenced) {
    munmap(fenced.mapping, fenced.mapped);
}
