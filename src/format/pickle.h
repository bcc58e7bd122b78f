// Reads TorchScript's pickles as plain data. It knows a closed list of globals, and runs nothing.
#pragma once

#include "format/archive.h"

// What was one object when it was saved is one Pickled. There are no cycles, and nesting is within
// MAX_NESTING; but sharing can make a walk exponential unless it remembers where it has been.
typedef struct Pickled {
    // TENON_KIND_OPAQUE is for an instance of a class in the file's code, or a member of such an
    // Enum.
    Kind kind;
    Datum datum;        // None, a number, a string (a device too) or a tensor
    bool requires_grad; // of a tensor
    ARRAY(const struct Pickled *)
    items;                  // of a list or tuple; or a dict's key, its value, and so on
    const char *class_name; // "__torch__.torch.nn.modules.linear.Linear"
    // An object's: usually a dict of attributes, or else what its __getstate__ gave. An Enum's
    // value.
    const struct Pickled *state;
} Pickled;

// Reads NAME.pkl, whose tensors are in NAME/. The name is "data", "constants" or "traced_inputs",
// whose tensors have sizes but no data.
const Pickled *pickle_read(Module *module, Archive *archive, const char *name);
