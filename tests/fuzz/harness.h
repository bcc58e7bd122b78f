// What the fuzzers share: libFuzzer's entry points, and what must hold of any input.
#pragma once

#include "base/text.h"

// libFuzzer calls the first two, and defines the third.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

// Aborts unless it is true, which libFuzzer takes for a finding.
void require(bool truth, const char *what);
// A reader may refuse its input, but must blame the input, and say which it was.
void require_refusal(Status status, const char *name);

// The path of a file in memory with these contents. It lasts until the next call.
const char *file_of(const void *data, size_t size);

// Loads a model, and uses all that a caller can see of it without running it.
void try_model(const void *data, size_t size);
// Loads a file of tensors, as a whole and by each name in it.
void try_tensors(const void *data, size_t size);
