// Whether two runs of one model gave the same values, apart from rounding.
#pragma once

#include "tenon.h"

// Start it zeroed. It gathers over many calls.
typedef struct Comparison {
    size_t elements;
    double largest_difference;
    char mismatch[160]; // what differed, after a call that gave false
} Comparison;

bool compare_values(Comparison *comparison, const tenon_value *actual, const tenon_value *expected);
