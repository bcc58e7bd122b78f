// What the attention operators of both domains share. Heads are [samples, heads, tokens, width].
#pragma once

#include "ops/onnx/onnx.h"

// From [samples, tokens, heads * width], and back. The first leaves x as it is if it has heads.
Tensor *split_heads(Builder *b, Tensor *x, int64_t count);
Tensor *merge_heads(Builder *b, Tensor *x);
// The tokens of `past`, which may be NULL, and then those of x.
Tensor *after_past(Builder *b, Tensor *past, Tensor *x);
// A vector with an integer for each sample of x, as int64 of x's rank.
Tensor *per_sample(Builder *b, Tensor *vector, const Tensor *x);

// Turns the first pairs of each head's elements by the angles whose cosines and sines the call's
// `cos_cache` and `sin_cache` hold. Those have a row for each of the positions, which broadcast to
// [samples, tokens], or if those are NULL, for each token. A pair is two neighbours if it is
// interleaved, and otherwise has an element from each half.
Tensor *rotated(Builder *b, const Call *c, Tensor *x, Tensor *positions, bool is_interleaved);

// Several heads of queries may share one of keys and values.
typedef struct Heads {
    Tensor *query;
    Tensor *key;
    Tensor *value;
    double scale;   // 0 stands for one over the root of the width
    double softcap; // 0 for none
    Tensor *bias;   // added to the scores, or NULL
    Tensor *seen;   // whether each query sees each key, or NULL if all do
} Heads;

// Each of these broadcasts to the scores, [samples, heads, queries, keys].
Tensor *key_places(Builder *b, const Heads *h);
// The queries' places among the keys. `first` is that of the first query; NULL stands for 0.
Tensor *query_places(Builder *b, const Heads *h, Tensor *first);
// A mask of bools says which keys are seen, and any other is added to the bias. One that is too
// short hides the last keys. NULL does nothing.
void apply_mask(Builder *b, Heads *h, Tensor *mask);
// Each query sees at most so many keys on either side of its own place. A negative bound is none.
void apply_window(Builder *b, Heads *h, Tensor *first, int64_t left, int64_t right);

enum { STAGE_PRODUCTS, STAGE_CAPPED, STAGE_MASKED, STAGE_WEIGHTS, STAGE_COUNT };

// None of these has been rounded to the query's dtype. Those that a lowering leaves are dead.
typedef struct Stages {
    Tensor *output;
    Tensor *scores[STAGE_COUNT];
    Tensor *log_total; // of each query's exponentials
} Stages;

// A query that sees no key gives zeros.
Stages attend_heads(Builder *b, const Heads *h);
