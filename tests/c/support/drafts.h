// Drafts of Graph text, for tests that look at the compiler's stages.
#pragma once

#include "run/model.h"

// A model, with a call's arguments in its instance's frame.
typedef struct Drafted {
    Arena arena;
    tenon_model *model;
    tenon_instance *instance;
    const Draft *draft; // of the first region
} Drafted;

// Each input's type must give its sizes, and it gets small whole numbers. One whose name starts
// with "frozen" is frozen. If the type names cuda:0 the tensor claims to be there, which is all
// that a draft needs.
void drafted_begin(Drafted *d, const char *text, size_t length, const Policy *policy);
void drafted_end(Drafted *d);
