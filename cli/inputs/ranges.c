// When the ranges have too many combinations of sizes, only a sample of them is visited.
//
// A sample keeps the sizes at which a plan tends to change: the smallest, where a dimension of 1
// vanishes and a vector or tile is not yet full, and those around powers of two, where thresholds
// lie. Its kernels are widened, so they serve the sizes between.
#include "inputs/ranges.h"

#include "errors.h"
#include "text.h"

#include <inttypes.h>
#include <stdio.h>

// A call takes some milliseconds for each CPU level, so this many take seconds.
enum { MOST_COMBINATIONS = 2048 };

typedef struct Density {
    uint64_t lowest;   // how many sizes are kept from the lower end. The upper end always is
    int around_powers; // how far to each side of a power of two; -1 for not even the power
} Density;

// The first that is sparse enough is used.
static const Density DENSITIES[] = {{UINT64_MAX, 1}, {256, 1}, {128, 1}, {64, 1}, {32, 1},
                                    {16, 1},         {8, 1},   {4, 1},   {4, 0},  {2, -1}};

// Unsigned, since the ends of a range of ints may be 2^64 - 1 apart.
static uint64_t distance(int64_t from, int64_t to) {
    return (uint64_t)to - (uint64_t)from;
}

static bool move_together(Span a, Span b) {
    if (a.has_mark || b.has_mark)
        return a.has_mark == b.has_mark && a.mark == b.mark;
    return a.first == b.first && a.last == b.last;
}

int64_t ranges_size(Ranges *ranges, Span span) {
    for (size_t i = 0; i < ranges->count; i++) {
        Range known = ranges->items[i];
        if (!move_together(known.span, span))
            continue;
        if (distance(known.span.first, known.span.last) != distance(span.first, span.last))
            die("%" PRId64 "..%" PRId64 " and %" PRId64 "..%" PRId64 " both have the mark @%" PRId64
                ", so they move together and must be equally long",
                known.span.first, known.span.last, span.first, span.last, span.mark);
        return (int64_t)((uint64_t)span.first + distance(known.span.first, known.size));
    }
    ranges->items = resize(ranges->items, ranges->count + 1, sizeof *ranges->items);
    ranges->items[ranges->count++] = (Range){span, span.first};
    return span.first;
}

// ---- Walking ----

// The next size to visit after one that is below the upper end.
static int64_t size_after(int64_t size, Span span, Density density) {
    if (distance(span.first, size) + 1 < density.lowest)
        return size + 1;
    int reach = density.around_powers;
    for (int bits = 0; bits < 63; bits++)
        for (int step = -reach; step <= reach; step++) {
            int64_t near = (INT64_C(1) << bits) + step;
            if (near > size && near < span.last)
                return near;
        }
    return span.last;
}

// 0 if there are too many.
static size_t count_combinations(const Ranges *ranges, Density density) {
    size_t combinations = 1;
    for (size_t i = 0; i < ranges->count; i++) {
        Span span = ranges->items[i].span;
        size_t sizes = 1;
        for (int64_t size = span.first; size < span.last; size = size_after(size, span, density))
            if (combinations * ++sizes > MOST_COMBINATIONS)
                return 0;
        combinations *= sizes;
    }
    return combinations;
}

size_t ranges_begin(Ranges *ranges) {
    for (size_t i = 0; i < sizeof DENSITIES / sizeof *DENSITIES; i++) {
        ranges->density = i;
        size_t combinations = count_combinations(ranges, DENSITIES[i]);
        if (combinations)
            return combinations;
    }
    die("%zu ranges that move apart have too many combinations, even for a sample; write those "
        "that move together alike, or divide them among calls with --and",
        ranges->count);
}

bool ranges_advance(Ranges *ranges) {
    for (size_t i = ranges->count; i-- > 0;) {
        Range *range = &ranges->items[i];
        if (range->size < range->span.last) {
            range->size = size_after(range->size, range->span, DENSITIES[ranges->density]);
            return true;
        }
        range->size = range->span.first;
    }
    return false;
}

// ---- Printing ----

void ranges_print(const Ranges *ranges) {
    Density density = DENSITIES[ranges->density];
    fputs(ranges->density ? "a sample of " : "all of ", stdout);
    for (size_t i = 0; i < ranges->count; i++)
        printf("%s%" PRId64 "..%" PRId64, i ? " by " : "", ranges->items[i].span.first,
               ranges->items[i].span.last);
    static const char *const POWERS[] = {"", ", powers of two,",
                                         ", those at and beside powers of two,"};
    if (ranges->density)
        printf(" (the lowest %" PRIu64 "%s and the highest)", density.lowest,
               POWERS[density.around_powers + 1]);
}

char *ranges_position(const Ranges *ranges) {
    char *text = copy_text("");
    for (size_t i = 0; i < ranges->count; i++)
        text_append(&text, "%s%" PRId64, i ? " by " : "", ranges->items[i].size);
    return text;
}
