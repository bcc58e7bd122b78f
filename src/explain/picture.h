// The picture of `explain`, in Graphviz's language: a box for each launch and each operator that
// runs outside the kernels, and an arrow for each value that passes through memory.
#pragma once

#include "fuse/chains/chain.h"
#include "trace/trace.h"

typedef struct Picture Picture;

Picture *picture_create(Arena *arena, const Program *program);

// A region's launches and its exit follow it, in the order in which they run. Pointing at a box
// shows its `details`.
void picture_region(Picture *picture, const Region *region, const Partition *partition);
void picture_launch(Picture *picture, const Chain *chain, const char *title, IntArray steps,
                    const char *details);
void picture_exit(Picture *picture, const char *details);

const Text *picture_finish(Picture *picture, const char *caption);
