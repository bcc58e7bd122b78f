// Runs a chain of kernels band by band (fuse/band.h). A band is a task: each kernel's slice in
// turn, on one thread, with what they pass to each other in that thread's scratch memory.
#ifndef TENON_RUNTIME_BANDED_H
#define TENON_RUNTIME_BANDED_H

#include "fuse/band.h"
#include "runtime/variant.h"

typedef struct Banded Banded;

// The result lives in `kept`.
const Banded *banded_create(Arena *scratch, Arena *kept, const PrimGraph *g, const Chain *chain,
                            const VariantRequest *request);
bool banded_is_interpreted(const Banded *banded);
int64_t banded_height(const Banded *banded);

// The arguments are those of each kernel, one after another. Passed buffers need none.
Status banded_launch(const Banded *banded, const Argument *arguments);

#endif
