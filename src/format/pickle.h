// Reads PyTorch's pickles as plain data. It knows a closed list of globals, and runs nothing.
#pragma once

#include "format/archive.h"

#define CPP_CLASSES "__torch__.torch.classes."

// What was one object when it was saved is one Pickled. There are no cycles, and nesting is within
// MAX_NESTING; but sharing can make a walk exponential unless it remembers where it has been.
typedef struct Pickled {
    // TENON_KIND_OPAQUE is for an instance of a class in the file's code, or a member of such an
    // Enum; for packed weights, whose class is among CPP_CLASSES; and for a quantised tensor.
    Kind kind;
    Datum datum;        // None, a number, a string (a device too) or a tensor
    bool requires_grad; // of a tensor
    ARRAY(const struct Pickled *)
    items;                  // of a list, tuple or complex number; or a dict's key, its value, ...
    const char *class_name; // "__torch__.torch.nn.modules.linear.Linear"
    // An object's: usually a dict of attributes, or else what its __getstate__ gave. An Enum's
    // value.
    const struct Pickled *state;
    // Of a quantised tensor, such as "QInt8"; or else NULL. Its two items are the codes as a plain
    // tensor, and a tuple that starts with the name of a scheme, such as "torch.per_tensor_affine".
    const char *quantised_dtype;
} Pickled;

// Reads NAME.pkl, whose tensors are in NAME/. The name is "data", "constants" or "traced_inputs",
// whose tensors have sizes but no data.
const Pickled *pickle_read(Module *module, Archive *archive, const char *name);

// An object that torch.save has written, with Python's own pickler.
typedef struct SavedObject {
    Arena *arena;     // for the result, but for its tensors, which are the module's
    const char *name; // for messages
    // The globals that it may name, beside those of plain tensors, with a space before and after
    // each. Such a name is read as a string. Calling it gives an object of that "class", whose
    // state is the tuple of arguments until the pickle sets another.
    const char *globals;
    const char *remedy; // ends the message for any other global
} SavedObject;

// Reads data.pkl. An instance of a subclass of Tensor is an object whose state has its attributes.
const Pickled *pickle_read_saved(Module *module, Archive *archive, const SavedObject *object);
