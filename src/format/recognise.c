// Gives a model's file to the reader of its format, which its content tells.
#include "format/archive.h"

#include "format/signatures.h"

#include <string.h>

// ---- Zip files ----

#ifdef TENON_MODEL_FILES

// AOTInductor packages count too, since the .pt2 loader explains what they are.
static bool is_exported(const Archive *archive) {
    return archive_has(archive, "archive_format") || archive_has(archive, "models/model.json") ||
           archive_find(archive, "serialized_", "") ||
           archive_find(archive, "data/aotinductor/", "");
}

static _Noreturn void refuse_zip(const Module *module, ZipKind kind) {
    module_refuse(module, "%s", describe_mistaken_zip(module->arena, kind, WANTED_MODEL));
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
        refuse_zip(module, ZIP_CHECKPOINT);
    else if (archive_has(archive, ".data/extern_modules"))
        refuse_zip(module, ZIP_PACKAGE);
    else if (archive_find(archive, "", ".npy"))
        refuse_zip(module, ZIP_NPZ);
    else
        module_refuse(module,
                      "this is a zip file, but neither a .pt2 nor a TorchScript file "
                      "(its first entry is '%s'); if the model is inside, unzip it",
                      archive_count(archive) ? archive_name(archive, 0) : "");
}

size_t module_misalignment(Module *module, Bytes file) {
    enum { FIRST_NAME = 30 };
    static const char OLD_NAME[] = "serialized_";
    bool is_old = is_zip(file) && file.length >= FIRST_NAME + strlen(OLD_NAME) &&
                  !memcmp(file.data + FIRST_NAME, OLD_NAME, strlen(OLD_NAME));
    return is_old ? archive_misalignment(module, file) : 0;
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

static void read_text(Module *module, Bytes file) {
    const char *why = describe_mistaken_file(module->arena, file, WANTED_MODEL);
    if (why)
        module_refuse(module, "%s", why);
    if (memchr(file.data, 0, (size_t)min_int((int64_t)file.length, SIGNATURE_BYTES)))
        module_refuse(module, "this is not Graph text, nor a .pt2, TorchScript or ONNX file; save "
                              "the model with torch.export.save or torch.jit.save");
    module_read_text(module, file.data, file.length);
}

void module_read(Module *module, const char *bytes, size_t length) {
    Bytes file = {bytes, length};
    if (!length)
        fail(TENON_ERROR_SYNTAX, "%s: the file is empty; download, copy or save it again",
             module->name);
    if (is_zip(file))
        read_zip(module, file);
    else if (is_onnx(file))
        read_onnx(module, file);
    else
        read_text(module, file);
}
