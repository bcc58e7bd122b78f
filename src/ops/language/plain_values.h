// What the operators on lists, dicts, strings and numbers share. The trace itself evaluates them
// all, so they leave nothing in a kernel.
#ifndef TENON_OPS_PLAIN_VALUES_H
#define TENON_OPS_PLAIN_VALUES_H

#include "ops/table/table.h"

// A few doublings would otherwise let a short program fill the memory while it is traced.
enum { LONGEST_STRING = 1 << 20 };

Value sequence_of(Builder *b, Kind kind, const Value *items, int count);
Value string_value(const char *text);
// Python's `==`. Whatever it reads of numbers becomes a decision.
bool values_equal(Builder *b, Value left, Value right);
// The value of a key, or NULL.
Value *dict_find(Builder *b, List *dict, Value key);
// As TorchScript's `str` does.
void print_value(Builder *b, Value value, Text *text);

// The positions that `[start:end:step]` picks among `count`, from the arguments 1 to 3.
IntArray sliced_positions(Builder *b, const Call *c, int count);
// Argument `position` as an index among `count`, clamped to [lowest, lowest + count].
int64_t slice_bound(Builder *b, const Call *c, int position, int count, int64_t lowest);
// The answer of a row whose `op` is OP_EQ or OP_NE.
Value answer_equality(Builder *b, const Call *c, bool equal);

Value lower_first(Builder *b, const Call *c);

#endif
