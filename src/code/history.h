// What a model remembers of the shapes that it has met: for each site, the preconditions
// (kernel/widen.h) under which its kernels got code. A history only helps to find routines that
// exist already. It cannot make a result wrong, since code is right under any precondition that
// holds.
#pragma once

#include "kernel/widen.h"

// A place in a model where a kernel is launched. Two layers with one skeleton are two sites, so
// their different sizes are not mistaken for a size that changes.
typedef struct Site {
    int method;
    int step;
    uint32_t skeleton; // a hash
    int numbers;       // how many the skeleton has
    int ordinal;       // among those of a plan that agree in all the above
} Site;

// A zeroed one is empty.
typedef struct History {
    Arena arena;
    Table places;
    ARRAY(struct Past) pasts;
} History;

// Of the site's preconditions that suit the kernel, the one that passes the fewest numbers, or
// `best` if that passes no more. A precondition whose `items` is NULL stands for none.
Precondition history_find(const History *history, Site site, const Kernel *k, Precondition exact,
                          Precondition best);
// How many have ever been added for the site.
int history_count(const History *history, Site site);
// One that suits the kernel, and passes whatever has differed at the site.
Precondition history_cover(Arena *arena, const History *history, Site site, const Kernel *k);
void history_add(History *history, Site site, Precondition precondition);

// Whether the region that starts at a step is planned for sizes that vary.
bool history_varies(const History *history, int method, int step);
void history_note_varying(History *history, int method, int step);

void history_write(const History *history, Text *bytes);
// Adds what the bytes hold. They may be any bytes.
void history_read(History *history, Bytes bytes);
void history_clear(History *history);
