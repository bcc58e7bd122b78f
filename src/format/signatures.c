// People give Tenon pictures, checkpoints and failed downloads in place of models and tensors. One
// table says what each such file is, and what to do about it.
#include "format/signatures.h"

#include <ctype.h>
#include <string.h>

// ---- Patterns ----

// A pattern is the start of a file. In it, '?' stands for any byte, '~' for a character of ASCII
// text, and '_' for a zero.
static bool matches_byte(char pattern, unsigned char byte) {
    switch (pattern) {
    case '?': return true;
    case '~': return (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r');
    case '_': return byte == 0;
    default: return byte == (unsigned char)pattern;
    }
}

// `patterns` has a '|' between each and the next.
static bool matches(Bytes file, const char *patterns) {
    for (const char *pattern = patterns;; pattern += strcspn(pattern, "|") + 1) {
        size_t length = strcspn(pattern, "|"), same = 0;
        while (same < length && same < file.length &&
               matches_byte(pattern[same], (unsigned char)file.data[same]))
            same++;
        if (same == length || !pattern[length])
            return same == length;
    }
}

bool is_zip(Bytes file) {
    return matches(file, "PK") && !is_safetensors(file);
}

bool is_npy(Bytes file) {
    return matches(file, "\x93NUMPY");
}

// Such a file starts with a length of 64 bits, and then a header in JSON. So its first bytes may be
// those of any other kind.
bool is_safetensors(Bytes file) {
    return matches(file, "????____{");
}

// A protocol buffer has no signature, but starts with its first field, here a small version number,
// and goes on with one of the next six.
bool is_onnx(Bytes file) {
    return file.length > 2 && file.data[0] == 0x08 && file.data[1] > 0 && file.data[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a", file.data[2]) && !is_safetensors(file);
}

// Before PyTorch 1.6 a checkpoint was a row of pickles, of which the first is a magic number.
static bool is_old_checkpoint(Bytes file) {
    enum { START_BYTES = 32 };
    static const char magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    size_t length = file.length < START_BYTES ? file.length : START_BYTES;
    return matches(file, "\x80") && memmem(file.data, length, magic, strlen(magic));
}

static bool is_tar(Bytes file) {
    enum { MAGIC_AT = 257 };
    return file.length > MAGIC_AT && memchr(file.data, 0, MAGIC_AT) &&
           matches((Bytes){file.data + MAGIC_AT, file.length - MAGIC_AT}, "ustar");
}

// A server's answer may have a byte order mark and blank lines before its first tag, in any case.
static bool is_web_page(Bytes file) {
    char start[sizeof "<!doctype"];
    size_t length = 0;
    for (size_t at = matches(file, "\xef\xbb\xbf") ? 3 : 0; at < file.length; at++) {
        if (length == sizeof start)
            break;
        if (length || !isspace((unsigned char)file.data[at]))
            start[length++] = (char)tolower((unsigned char)file.data[at]);
    }
    return matches((Bytes){start, length}, "<!doctype|<html|<head|<!--");
}

// ---- The table ----

#define EXPORT                                                                                     \
    "build the model in PyTorch, load the weights, and save it with "                              \
    "torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")"

static const char ONLY_WEIGHTS[] = "it has weights but no program, so " EXPORT;
static const char EXPORT_INSTEAD[] = "save the model with torch.export.save instead";
static const char MODEL_FIRST[] = "give the model first, then its inputs";
static const char PREPARE_PICTURE[] =
    "decode, resize and normalise it as the model expects, and save the array with numpy.save";
static const char PREPARE_SOUND[] =
    "decode it to samples at the rate that the model expects, and save the array with numpy.save";
static const char LOAD_IN_PYTHON[] =
    "load it in Python, and save its arrays with numpy.save or numpy.savez";
static const char PULL[] = "fetch the real file with `git lfs pull`";
static const char DOWNLOAD[] = "download the raw file instead";
static const char UNPACK[] = "unpack it first";

typedef struct FileKind {
    const char *name;
    const char *patterns; // or else:
    bool (*test)(Bytes file);
    const char *advice[2]; // for each Wanted; NULL where there is nothing particular to say
} FileKind;

// The first that matches is taken.
static const FileKind KINDS[] = {
    [ZIP_CHECKPOINT] = {"a torch.save checkpoint",
                        .test = is_old_checkpoint,
                        {ONLY_WEIGHTS, LOAD_IN_PYTHON}},
    [ZIP_PACKAGE] = {"a torch.package archive", .advice = {"its program is Python, so " EXPORT}},
    [ZIP_NPZ] = {"a NumPy archive of arrays", .advice = {MODEL_FIRST}},
    {"a safetensors file", .test = is_safetensors, {ONLY_WEIGHTS}},
    {"a NumPy array", .test = is_npy, {MODEL_FIRST}},
    {"a Python pickle", "\x80", .advice = {EXPORT, LOAD_IN_PYTHON}},
    {"a GGUF file", "GGUF", .advice = {ONLY_WEIGHTS, LOAD_IN_PYTHON}},
    {"an HDF5 file", "\x89HDF", .advice = {EXPORT, LOAD_IN_PYTHON}},

    {"an ONNX file", .test = is_onnx, {NULL, MODEL_FIRST}},
    {"an ExecuTorch program", "????ET12", .advice = {EXPORT_INSTEAD}},
    {"a TensorFlow Lite file", "????TFL3", .advice = {EXPORT}},
    {"TorchScript as a mobile flatbuffer", "????PTMF",
     .advice = {"save it with torch.jit.save, or without _use_flatbuffer"}},
    {"a file in ONNX Runtime's own format", "????ORTM",
     .advice = {"use the .onnx file that it was made from"}},
    {"native code, such as AOTInductor makes", "\177ELF", .advice = {EXPORT_INSTEAD}},

    {"a PNG picture", "\x89PNG", .advice = {MODEL_FIRST, PREPARE_PICTURE}},
    {"a JPEG picture", "\xff\xd8\xff", .advice = {MODEL_FIRST, PREPARE_PICTURE}},
    {"a GIF picture", "GIF8?a", .advice = {MODEL_FIRST, PREPARE_PICTURE}},
    {"a WebP picture", "RIFF????WEBP", .advice = {MODEL_FIRST, PREPARE_PICTURE}},
    {"a BMP picture", "BM????____", .advice = {MODEL_FIRST, PREPARE_PICTURE}},
    {"a TIFF picture", "II*_|MM_*|II+_|MM_+", .advice = {MODEL_FIRST, PREPARE_PICTURE}},
    {"a HEIF or AVIF picture", "????ftyphei|????ftypmif1|????ftypavif",
     .advice = {MODEL_FIRST, PREPARE_PICTURE}},

    {"a WAV sound file", "RIFF????WAVE|RF64????WAVE", .advice = {MODEL_FIRST, PREPARE_SOUND}},
    {"a FLAC sound file", "fLaC", .advice = {MODEL_FIRST, PREPARE_SOUND}},
    {"an Ogg sound file", "OggS", .advice = {MODEL_FIRST, PREPARE_SOUND}},
    {"an M4A sound file", "????ftypM4A", .advice = {MODEL_FIRST, PREPARE_SOUND}},
    // Without a tag it starts with a frame, of one of three versions, with a checksum or without.
    {"an MP3 sound file", "ID3|\xff\xfb|\xff\xfa|\xff\xf3|\xff\xf2|\xff\xe3|\xff\xe2",
     .advice = {MODEL_FIRST, PREPARE_SOUND}},

    {"a Git LFS pointer", "version https://git-lfs", .advice = {PULL, PULL}},
    {"a web page", .test = is_web_page, {DOWNLOAD, DOWNLOAD}},
    {"a compressed file", "\x1f\x8b|\x28\xb5\x2f\xfd|?7zXZ|BZh?1AY|7z\xbc\xaf",
     .advice = {UNPACK, UNPACK}},
    {"a tar archive", .test = is_tar, {UNPACK, UNPACK}},
    {"UTF-32 text", "\xff\xfe__|__\xfe\xff", .advice = {"if it is Graph text, save it as UTF-8"}},
    // Windows PowerShell's `>` writes this, and ruins a binary file as it does so.
    {"UTF-16 text", "\xff\xfe|\xfe\xff|~_~_~_~_|_~_~_~_~",
     .advice = {"if it is Graph text, save it as UTF-8, as `iconv -f UTF-16 -t UTF-8` does"}},
};

static const char *describe(Arena *arena, const FileKind *kind, Wanted wanted) {
    const char *advice = kind->advice[wanted];
    return arena_print(arena, "this is %s, not %s; %s", kind->name,
                       wanted == WANTED_MODEL ? "a model that Tenon can run"
                                              : "a .npy, .npz or safetensors file",
                       advice ? advice : "write one with numpy.save");
}

const char *describe_mistaken_file(Arena *arena, Bytes file, Wanted wanted) {
    for (const FileKind *kind = KINDS; kind < KINDS + COUNT_OF(KINDS); kind++)
        if (kind->test ? kind->test(file) : kind->patterns && matches(file, kind->patterns))
            return describe(arena, kind, wanted);
    return NULL;
}

const char *describe_mistaken_zip(Arena *arena, ZipKind kind, Wanted wanted) {
    return describe(arena, &KINDS[kind], wanted);
}
