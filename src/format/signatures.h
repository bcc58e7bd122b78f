// What a file is, by its first bytes.
#pragma once

#include "base/text.h"

// How much of a file's start these functions need, unless it is shorter.
enum { SIGNATURE_BYTES = 512 };

bool is_zip(Bytes file);
bool is_onnx(Bytes file);
bool is_npy(Bytes file);
bool is_safetensors(Bytes file);

typedef enum Wanted { WANTED_MODEL, WANTED_TENSORS } Wanted;

// For a file that is not what is wanted: "this is a PNG picture, not a model; ...", which goes on
// to say what to do. NULL if its kind is not known.
const char *describe_mistaken_file(Arena *arena, Bytes file, Wanted wanted);

// The same for the kinds of zip file, which only their entries tell apart.
typedef enum ZipKind { ZIP_CHECKPOINT, ZIP_PACKAGE, ZIP_NPZ } ZipKind;
const char *describe_mistaken_zip(Arena *arena, ZipKind kind, Wanted wanted);
