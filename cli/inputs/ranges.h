// The ranges in one call's inputs, and a walk through the combinations of their sizes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A range as it is written: 1..512, or 1..512@2. It includes both ends.
typedef struct Span {
    int64_t first;
    int64_t last;
    bool has_mark;
    int64_t mark;
} Span;

// Spans that move in step: those with one mark, or with none and the same ends.
typedef struct Range {
    Span span; // the one that came first
    int64_t size;
} Range;

// A zeroed one is empty. The caller frees the items.
typedef struct Ranges {
    Range *items;
    size_t count;
    size_t density; // 0 for every size; see ranges_begin
} Ranges;

// The span's present size. One that is new to the ranges joins them, at its lower end.
int64_t ranges_size(Ranges *ranges, Span span);

// Settles which sizes are visited: all, or a sample if they have too many combinations. Gives
// the number of combinations that the walk has.
size_t ranges_begin(Ranges *ranges);
// Goes to the next combination in ascending order. After the last it goes back, and gives false.
bool ranges_advance(Ranges *ranges);

// Writes what the walk covers to standard output.
void ranges_print(const Ranges *ranges);

// "3 by 17": the present size of each range. The caller frees it.
char *ranges_position(const Ranges *ranges);
