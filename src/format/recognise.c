// Tells formats apart by their content. People hold many files that end in .pt and are not
// programs, so each of those is told what it is, and how to make one that Tenon runs.
#include "format/archive.h"

#include <string.h>

#define SAVE_THE_MODEL                                                                             \
    "build the model in PyTorch, load the weights, and save it with "                              \
    "torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")"

static const char CHECKPOINT[] =
    "this is a torch.save checkpoint, with weights but no program; " SAVE_THE_MODEL;

static bool has_at(Bytes file, size_t offset, const char *bytes) {
    return file.length >= offset + strlen(bytes) &&
           !memcmp(file.data + offset, bytes, strlen(bytes));
}

// ---- Zip files ----

#ifdef TENON_MODEL_FILES

// AOTInductor packages count too, since the .pt2 loader explains what they are.
static bool is_exported(const Archive *archive) {
    return archive_has(archive, "archive_format") || archive_has(archive, "models/model.json") ||
           archive_find(archive, "serialized_", "") ||
           archive_find(archive, "data/aotinductor/", "");
}

static void read_zip(Module *module, Bytes file) {
    Archive *archive = archive_open(module, file.data, file.length);
    bool has_code = archive_find(archive, "code/", "");
    if (is_exported(archive))
        read_exported(module, archive);
    else if (has_code && archive_has(archive, "data.pkl"))
        read_torchscript(module, archive);
    else if (has_code && archive_has(archive, "model.json"))
        module_refuse(module,
                      "this is TorchScript from PyTorch 1.2 or older; load it with torch.jit.load "
                      "and save it again");
    else if (archive_has(archive, "data.pkl"))
        module_refuse(module, "%s", CHECKPOINT);
    else if (archive_has(archive, ".data/extern_modules"))
        module_refuse(module,
                      "this is a torch.package archive, whose program is Python; " SAVE_THE_MODEL);
    else
        module_refuse(module,
                      "this is a zip file, but neither a .pt2 nor a TorchScript file "
                      "(its first entry is '%s'); if the model is inside, unzip it",
                      archive_count(archive) ? archive_name(archive, 0) : "");
}

size_t module_misalignment(Module *module, Bytes file) {
    enum { FIRST_NAME = 30 };
    return has_at(file, 0, "PK") && has_at(file, FIRST_NAME, "serialized_")
               ? archive_misalignment(module, file)
               : 0;
}
#else
size_t module_misalignment(Module *module, Bytes file) {
    (void)module, (void)file;
    return 0;
}

static void read_zip(Module *module, Bytes file) {
    (void)file;
    module_refuse(module, "this build of Tenon reads only Graph text; for model files, "
                          "install minizip, zlib, libdeflate, Jansson and nanopb and build with "
                          "-DTENON_MODEL_FILES=ON");
}

void read_onnx(Module *module, Bytes file) {
    read_zip(module, file);
}
#endif

// ---- Everything else ----

typedef struct Signature {
    size_t offset;
    const char *bytes;
    const char *why;
} Signature;

static const char COMPRESSED[] = "this is a compressed file or a tar archive; unpack it first";

static const Signature SIGNATURES[] = {
    {0, "version https://git-lfs",
     "this is a Git LFS pointer, not the model; fetch the real file with `git lfs pull`"},
    {0, "\x93NUMPY", "this is a NumPy array, not a model; give the model first, then its inputs"},
    {0, "GGUF", "this is a GGUF file, with weights but no program; " SAVE_THE_MODEL},
    {4, "ET12", "this is an ExecuTorch program; save the model with torch.export.save instead"},
    {4, "PTMF",
     "this is TorchScript as a mobile flatbuffer, whose bytecode Tenon does not read; save it with "
     "torch.jit.save, or without _use_flatbuffer"},
    {4, "TFL3", "this is a TensorFlow Lite model, which Tenon does not read; " SAVE_THE_MODEL},
    {4, "ORTM", "this is in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "\177ELF",
     "this is native code, such as AOTInductor makes, which Tenon never runs; save "
     "the model with torch.export.save instead"},
    {0, "<!DOCTYPE", "this is a web page, not a model; download the raw file instead"},
    {0, "<!doctype", "this is a web page, not a model; download the raw file instead"},
    {0, "\x1f\x8b", COMPRESSED},
    {0, "\x28\xb5\x2f\xfd", COMPRESSED},
    {1, "7zXZ", COMPRESSED}};

// Such a file starts with a length of 64 bits, and then a header in JSON.
static bool is_safetensors(Bytes file) {
    return has_at(file, 8, "{") && !memcmp(file.data + 4, "\0\0\0", 4);
}

// A protocol buffer has no signature, but starts with its first field, here a small version number,
// and goes on with one of the next six.
static bool is_onnx(Bytes file) {
    return file.length > 2 && file.data[0] == 0x08 && file.data[1] > 0 && file.data[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a", file.data[2]);
}

// Before PyTorch 1.6 a checkpoint was a row of pickles, of which the first is a magic number.
static const char *describe_pickle(Bytes file) {
    enum { START_BYTES = 32 };
    static const char magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    if (memmem(file.data, (size_t)min_int((int64_t)file.length, START_BYTES), magic, strlen(magic)))
        return CHECKPOINT;
    return "this is a Python pickle, which only Python can run; " SAVE_THE_MODEL;
}

// Why the file is not Graph text, or NULL if it may be.
static const char *describe_other(Bytes file) {
    enum { START_BYTES = 512 };
    if (is_safetensors(file))
        return "this is a safetensors file, with weights but no program; " SAVE_THE_MODEL;
    for (int i = 0; i < COUNT_OF(SIGNATURES); i++)
        if (has_at(file, SIGNATURES[i].offset, SIGNATURES[i].bytes))
            return SIGNATURES[i].why;
    if (has_at(file, 0, "\x80"))
        return describe_pickle(file);
    if (!memchr(file.data, 0, (size_t)min_int((int64_t)file.length, START_BYTES)))
        return NULL;
    return has_at(file, 257, "ustar") ? COMPRESSED
                                      : "this is not Graph text, nor a .pt2, TorchScript or ONNX "
                                        "file; save the model with "
                                        "torch.export.save or torch.jit.save";
}

void module_read(Module *module, const char *bytes, size_t length) {
    Bytes file = {bytes, length};
    if (!length)
        fail(TENON_ERROR_SYNTAX, "%s: the file is empty; download, copy or save it again",
             module->name);
    if (has_at(file, 0, "PK")) {
        read_zip(module, file);
        return;
    }
    if (is_onnx(file) && !is_safetensors(file)) {
        read_onnx(module, file);
        return;
    }
    const char *why = describe_other(file);
    if (why)
        module_refuse(module, "%s", why);
    module_read_text(module, bytes, length);
}
