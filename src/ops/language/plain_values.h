// What the operators on lists, dicts, strings and numbers share. The trace itself evaluates them
// all, so they leave nothing in a kernel.
#pragma once

#include "ops/table/table.h"

// A few doublings would otherwise let a short program fill the memory while it is traced.
enum { LONGEST_STRING = 1 << 20 };

Value string_value(const char *text);
// Python's `==`. Whatever it reads of numbers becomes a decision.
bool values_equal(Builder *b, Value left, Value right);
// The value of a key, or NULL.
Value *dict_find(Builder *b, List *dict, Value key);
// As TorchScript's `str` does.
void print_value(Builder *b, Value value, Text *text);

// The positions among `count` that the arguments `start, end, step` pick.
IntArray sliced_positions(Builder *b, const Call *c, int count);
// An index among `count`, from the end if it is negative, clamped to [lowest, lowest + count].
int64_t slice_bound(int64_t index, int count, int64_t lowest);
// The answer of a row whose `op` is OP_EQ or OP_NE.
Value answer_equality(Builder *b, const Call *c, bool equal);

// Gives back the argument `self`.
Value lower_self(Builder *b, const Call *c);
// Does nothing, and gives None.
Value lower_none(Builder *b, const Call *c);
