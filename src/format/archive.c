// Reads a zip file that is in memory. Minizip lists the entries once, and says where each one's
// data starts. After that an entry is a range of the file's bytes, and is copied only if it cannot
// be used as it lies.
#include "format/archive.h"

#include "base/parallel.h"
#include "graph/names.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include <libdeflate.h>
#include <minizip/unzip.h>
#include <zlib.h>

// The largest models have a few thousand entries, with names of about a hundred bytes.
enum { MAX_ENTRIES = 1 << 20, MAX_NAME_BYTES = 4096 };

// All that is inflated or copied may come to an allowance plus a multiple of the file's size. Code
// shrinks about tenfold and weights hardly at all; a bomb shrinks a thousandfold.
enum { INFLATION_ALLOWANCE = 256 << 20, MAX_INFLATION = 32 };

// How much a thread checksums at a time. A file with less than this is not worth a thread.
enum { PIECE_BYTES = 4 << 20 };

enum { ZIP_UNCOMPRESSED = 0, ZIP_FLAG_ENCRYPTED = 1 };

typedef struct Entry {
    const char *name;
    Bytes packed;
    size_t length;
    uLong checksum;
    uLong found; // the checksum of an uncompressed entry's bytes, if it states one
    bool deflated;
    const char *data;    // once it has been read
    TensorObject **base; // for each dtype, once a tensor has been asked for
} Entry;

struct Archive {
    Module *module;
    Bytes file;
    ARRAY(Entry) entries;
    Table by_name;
    const char *root;
    Archive *outermost; // itself, unless it is an entry of another
    size_t allocated;   // by the outermost and all within it
    bool swapped;       // its numbers have the other byte order
};

static _Noreturn void damaged(const Archive *archive, const char *how) {
    fail(TENON_ERROR_SYNTAX, "%s: the file is damaged: %s; download, copy or save it again",
         archive->module->name, how);
}

static _Noreturn void damaged_entry(const Archive *archive, const char *name, const char *how) {
    damaged(archive, arena_print(archive->module->arena, "its entry %s %s", name, how));
}

static _Noreturn void truncated(const Archive *archive) {
    fail(TENON_ERROR_SYNTAX,
         "%s: the file is truncated or damaged: it starts as a zip file, but its %zu bytes do "
         "not end with a list of entries; download, copy or save it again",
         archive->module->name, archive->file.length);
}

// ---- Memory as a stream, for minizip ----

typedef struct Stream {
    Bytes file;
    size_t position;
} Stream;

static voidpf stream_open(voidpf stream, const void *name, int mode) {
    (void)name, (void)mode;
    return stream;
}

static uLong stream_read(voidpf opaque, voidpf unused, void *to, uLong wanted) {
    (void)unused;
    Stream *stream = opaque;
    size_t left = stream->file.length - stream->position, got = wanted < left ? wanted : left;
    memcpy(to, stream->file.data + stream->position, got);
    stream->position += got;
    return got;
}

static ZPOS64_T stream_tell(voidpf opaque, voidpf unused) {
    (void)unused;
    return ((Stream *)opaque)->position;
}

static long stream_seek(voidpf opaque, voidpf unused, ZPOS64_T offset, int origin) {
    (void)unused;
    Stream *stream = opaque;
    size_t from = origin == ZLIB_FILEFUNC_SEEK_CUR ? stream->position : 0;
    if (origin == ZLIB_FILEFUNC_SEEK_END)
        from = stream->file.length;
    if (from + offset > stream->file.length)
        return -1;
    stream->position = from + offset;
    return 0;
}

static int stream_succeed(voidpf opaque, voidpf unused) {
    (void)opaque, (void)unused;
    return 0;
}

// ---- The list of entries ----

typedef struct Listing {
    Archive *archive;
    unzFile zip;
} Listing;

static void check_packing(const Archive *archive, const char *name, const unz_file_info64 *info) {
    bool encrypted = info->flag & ZIP_FLAG_ENCRYPTED;
    if (encrypted ||
        (info->compression_method != ZIP_UNCOMPRESSED && info->compression_method != Z_DEFLATED))
        module_refuse(
            archive->module,
            "the entry %s is %s; use the file as it was first written, or zip it again plainly",
            name, encrypted ? "encrypted" : "compressed with something other than deflate");
    if (info->compression_method == ZIP_UNCOMPRESSED &&
        info->compressed_size != info->uncompressed_size)
        damaged_entry(archive, name, "has two different sizes");
}

// Folders, and what macOS adds, are found in files that someone has zipped again.
static bool is_clutter(const char *name) {
    const char *last = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
    return !*last || starts_with(last, "._") || starts_with(name, "__MACOSX/");
}

// The format asks for '/', but some of Windows' own tools write backslashes. In a name that has a
// '/', a backslash is a character like any other.
static void mend_separators(char *name) {
    if (strchr(name, '/'))
        return;
    for (char *at = name; (at = strchr(at, '\\')); at++)
        *at = '/';
}

static void list_entry(Archive *archive, unzFile zip) {
    unz_file_info64 info;
    char name[MAX_NAME_BYTES + 1];
    if (unzGetCurrentFileInfo64(zip, &info, name, sizeof name, NULL, 0, NULL, 0) != UNZ_OK)
        damaged(archive, "its list of entries cannot be read");
    if (info.size_filename > MAX_NAME_BYTES)
        damaged(archive, arena_print(archive->module->arena,
                                     "an entry's name has more than %d bytes", MAX_NAME_BYTES));
    mend_separators(name);
    if (is_clutter(name))
        return;
    check_packing(archive, name, &info);
    int opened = unzOpenCurrentFile2(zip, NULL, NULL, true);
    if (opened == UNZ_INTERNALERROR)
        must(set_out_of_memory(sizeof info));
    if (opened != UNZ_OK)
        damaged_entry(archive, name, "is not where the list of entries says");
    ZPOS64_T start = unzGetCurrentFileZStreamPos64(zip);
    unzCloseCurrentFile(zip);
    if (start > archive->file.length || info.compressed_size > archive->file.length - start)
        damaged_entry(archive, name, "reaches past the end");
    Arena *arena = archive->module->arena;
    PUSH(arena, archive->entries,
         (Entry){.name = arena_string(arena, name, strlen(name)),
                 .packed = {archive->file.data + start, info.compressed_size},
                 .length = info.uncompressed_size,
                 .checksum = info.crc,
                 .deflated = info.compression_method == Z_DEFLATED});
}

// A .pt2 file holds other zip files. If it is cut short, minizip may find the list of entries of
// one of those. Such a list gives itself away: its position does not count from the start of this
// file.
static bool found_own_list(Bytes file, unzFile zip) {
    static const char record[] = {'P', 'K', 1, 2};
    if (unzGoToFirstFile(zip) != UNZ_OK)
        return false;
    ZPOS64_T position = unzGetOffset64(zip);
    return position <= file.length - sizeof record &&
           !memcmp(file.data + position, record, sizeof record);
}

// Such a file is only the record that ends a list, which minizip does not look for at the start.
static bool has_no_entries(Bytes file) {
    static const char record[22] = {'P', 'K', 5, 6};
    return bytes_equal(file, (Bytes){record, sizeof record});
}

static void list_entries(void *context) {
    Listing *l = context;
    unz_global_info64 all = {0};
    if (has_no_entries(l->archive->file))
        return;
    if (!l->zip)
        truncated(l->archive);
    unzGetGlobalInfo64(l->zip, &all);
    if (all.number_entry > MAX_ENTRIES)
        module_refuse(
            l->archive->module,
            "the file lists %llu entries, and Tenon's limit is %d; if it is not damaged, save "
            "the model in parts",
            (unsigned long long)all.number_entry, MAX_ENTRIES);
    if (all.number_entry && !found_own_list(l->archive->file, l->zip))
        truncated(l->archive);
    for (ZPOS64_T i = 0; i < all.number_entry; i++) {
        if (i && unzGoToNextFile(l->zip) != UNZ_OK)
            damaged(l->archive, "its list of entries cannot be read");
        list_entry(l->archive, l->zip);
    }
}

// The innermost folder that holds everything. The oldest .pt2 files have none, and one that
// was unzipped into a folder and zipped again has two.
static const char *find_root(const Archive *archive) {
    const char *first = archive->entries.count ? archive->entries.items[0].name : "";
    size_t length = strlen(first);
    EACH (const Entry, entry, archive->entries)
        while (length && (first[length - 1] != '/' || strncmp(entry->name, first, length) != 0))
            length--;
    return arena_string(archive->module->arena, first, length);
}

static void index_entries(Archive *archive) {
    archive->root = find_root(archive);
    size_t root = strlen(archive->root);
    for (int i = 0; i < archive->entries.count; i++) {
        const char *name = archive->entries.items[i].name += root;
        *name_place(archive->module->arena, &archive->by_name, name) = i;
    }
}

// ---- Checksums ----

typedef struct Piece {
    Entry *entry;
    Bytes bytes;
    uint32_t checksum;
} Piece;

static void sum_pieces(int64_t first, int64_t last, void *pieces) {
    for (Piece *piece = (Piece *)pieces + first; piece < (Piece *)pieces + last; piece++)
        piece->checksum = libdeflate_crc32(0, piece->bytes.data, piece->bytes.length);
}

// Sums all of them in one parallel job, since on a busy machine each wait for a thread takes
// milliseconds.
static void sum_uncompressed_entries(Archive *archive) {
    ARRAY(Piece) pieces = {0};
    size_t total = 0;
    EACH (Entry, entry, archive->entries) {
        size_t length = entry->checksum && !entry->deflated ? entry->length : 0;
        total += length;
        if (total > archive->file.length)
            damaged(archive, "its entries overlap");
        for (size_t at = 0; at < length; at += PIECE_BYTES) {
            Bytes bytes = {entry->packed.data + at,
                           (size_t)min_int((int64_t)(length - at), PIECE_BYTES)};
            PUSH(archive->module->arena, pieces, (Piece){entry, .bytes = bytes});
        }
    }
    if (total > PIECE_BYTES)
        parallel_for_once(pieces.count, sum_pieces, pieces.items);
    else if (total)
        sum_pieces(0, pieces.count, pieces.items);
    EACH (const Piece, piece, pieces)
        piece->entry->found =
            crc32_combine(piece->entry->found, piece->checksum, (z_off_t)piece->bytes.length);
}

// ---- Opening ----

static bool has_other_byte_order(Archive *archive) {
    Bytes order =
        archive_has(archive, "byteorder") ? archive_read(archive, "byteorder") : (Bytes){0};
    bool big = order.length == 3 && !memcmp(order.data, "big", 3);
    return big != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

static Archive *list_archive(Module *module, Bytes file) {
    Archive *archive = NEW(module->arena, Archive, 1);
    *archive = (Archive){module, .file = file, .outermost = archive};
    Stream stream = {archive->file, 0};
    zlib_filefunc64_def functions = {stream_open, stream_read,    NULL,           stream_tell,
                                     stream_seek, stream_succeed, stream_succeed, &stream};
    errno = 0;
    Listing listing = {archive, unzOpen2_64("", &functions)};
    // Minizip takes a search that it had no memory for as one that found nothing.
    Status status = errno == ENOMEM ? set_error(TENON_ERROR_MEMORY, "out of memory for a zip file")
                                    : attempt(list_entries, &listing);
    unzClose(listing.zip);
    must(status);
    index_entries(archive);
    return archive;
}

Archive *archive_open(Module *module, const char *bytes, size_t length) {
    Archive *archive = list_archive(module, (Bytes){bytes, length});
    sum_uncompressed_entries(archive);
    archive->swapped = has_other_byte_order(archive);
    return archive;
}

size_t archive_misalignment(Module *module, Bytes file) {
    const Archive *archive = list_archive(module, file);
    Bytes largest = {0};
    EACH (const Entry, entry, archive->entries)
        if (!entry->deflated && entry->length > largest.length)
            largest = entry->packed;
    return -(uintptr_t)largest.data % WEIGHT_ALIGNMENT;
}

int archive_count(const Archive *archive) {
    return archive->entries.count;
}

const char *archive_root(const Archive *archive) {
    return archive->root;
}

const char *archive_name(const Archive *archive, int entry) {
    return archive->entries.items[entry].name;
}

bool archive_has(const Archive *archive, const char *name) {
    return name_find(&archive->by_name, name) != NONE;
}

const char *archive_find(const Archive *archive, const char *start, const char *end) {
    EACH (const Entry, entry, archive->entries) {
        const char *middle = name_between(archive->module->arena, entry->name, start, end);
        if (middle && *middle)
            return middle;
    }
    return NULL;
}

// ---- Reading ----

static char *allocate(Archive *archive, const Entry *entry) {
    Archive *outermost = archive->outermost;
    size_t limit = INFLATION_ALLOWANCE + MAX_INFLATION * outermost->file.length;
    if (entry->length > limit - outermost->allocated)
        module_refuse(
            archive->module,
            "with the entry %s (%zu bytes) the file inflates to more than Tenon's limit of %d "
            "MiB plus %d times its size; if you trust it, zip it again without compression",
            entry->name, entry->length, INFLATION_ALLOWANCE >> 20, MAX_INFLATION);
    outermost->allocated += entry->length;
    return arena_alloc(archive->module->arena, entry->length);
}

static const char *inflate_entry(Archive *archive, const Entry *entry) {
    char *data = allocate(archive, entry);
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    if (!inflater)
        fail(TENON_ERROR_MEMORY, "out of memory for a zip file");
    enum libdeflate_result result = libdeflate_deflate_decompress(
        inflater, entry->packed.data, entry->packed.length, data, entry->length, NULL);
    libdeflate_free_decompressor(inflater);
    if (result != LIBDEFLATE_SUCCESS)
        damaged_entry(archive, entry->name, "does not inflate to its stated size");
    return data;
}

static Entry *read_entry(Archive *archive, const char *name) {
    int found = name_find(&archive->by_name, name);
    if (found == NONE)
        damaged_entry(archive, name, "is missing");
    assert(archive->entries.items);
    Entry *entry = &archive->entries.items[found];
    if (entry->data)
        return entry;
    const char *data = entry->deflated ? inflate_entry(archive, entry) : entry->packed.data;
    uLong checksum = entry->deflated ? libdeflate_crc32(0, data, entry->length) : entry->found;
    // PyTorch can be told to write no checksums, and then writes zeros.
    if (entry->checksum && entry->checksum != checksum)
        damaged_entry(archive, name, "has the wrong checksum");
    entry->data = data;
    return entry;
}

Bytes archive_read(Archive *archive, const char *name) {
    const Entry *entry = read_entry(archive, name);
    return (Bytes){entry->data, entry->length};
}

void archive_list_extra_files(Archive *archive, const char *folder) {
    Module *module = archive->module;
    module->archive = archive;
    module->read_entry = archive_read;
    for (int i = 0; i < archive_count(archive); i++) {
        const char *name = after_prefix(archive_name(archive, i), folder);
        if (name)
            PUSH(module->arena, module->extra_files,
                 (ExtraFile){name, .entry = archive_name(archive, i)});
    }
}

// If the entry has a checksum, that has covered the bytes of the inner entries already.
Archive *archive_open_entry(Archive *archive, const char *name) {
    const Entry *outer = read_entry(archive, name);
    Archive *inner = list_archive(archive->module, (Bytes){outer->data, outer->length});
    inner->outermost = archive->outermost;
    if (outer->checksum)
        EACH (Entry, entry, inner->entries)
            entry->checksum = 0;
    sum_uncompressed_entries(inner);
    inner->swapped = has_other_byte_order(inner);
    return inner;
}

// ---- Tensors ----

static bool holds_only_bools(const Entry *entry) {
    unsigned char seen = 0;
    for (size_t i = 0; i < entry->length; i++)
        seen |= (unsigned char)entry->data[i];
    return seen <= 1;
}

// The entry's memory, or a copy if kernels could not read that as elements of the dtype.
static char *usable_elements(Archive *archive, const Entry *entry, DType dtype) {
    size_t size = (size_t)dtype_size(dtype_part(dtype));
    if ((!archive->swapped || size == 1) && (uintptr_t)entry->data % size == 0 &&
        (dtype != TENON_BOOL || holds_only_bools(entry)))
        return (char *)entry->data;
    char *copy = memcpy(allocate(archive, entry), entry->data, entry->length);
    normalise_elements(copy, entry->length, dtype, archive->swapped);
    return copy;
}

static TensorObject *new_tensor(Arena *arena, TensorObject *base, char *data, DType dtype,
                                Layout layout) {
    TensorObject tensor = {
        {.references = IMMORTAL}, base, .data = data, .dtype = dtype, .layout = layout};
    return arena_copy(arena, &tensor, sizeof tensor);
}

Datum tensor_outline(Arena *arena, DType dtype, int rank, const int64_t *sizes) {
    return (Datum){TENON_KIND_TENSOR,
                   .tensor = new_tensor(arena, NULL, NULL, dtype, layout_row_major(rank, sizes))};
}

static TensorObject *whole_entry(Archive *archive, const char *name, DType dtype) {
    Arena *arena = archive->module->arena;
    Entry *entry = read_entry(archive, name);
    if (!entry->base)
        entry->base = NEW(arena, TensorObject *, DTYPE_LIMIT);
    int64_t count = (int64_t)entry->length / dtype_size(dtype);
    if (!entry->base[dtype])
        entry->base[dtype] = new_tensor(arena, NULL, usable_elements(archive, entry, dtype), dtype,
                                        layout_row_major(1, &count));
    return entry->base[dtype];
}

static _Noreturn void reaches_outside(const Module *module, const char *label, const Layout *layout,
                                      int64_t offset, int64_t available) {
    Text shape = {.arena = module->arena};
    text_print_ints(&shape, layout->sizes, layout->rank);
    text_print(&shape, ", strides ");
    text_print_ints(&shape, layout->strides, layout->rank);
    fail(TENON_ERROR_SYNTAX,
         "%s: the tensor %s (sizes %s, offset %lld) reaches outside its storage of %lld elements; "
         "%s",
         module->name, label, text_string(&shape), (long long)offset, (long long)available,
         available ? "the file is damaged, so download, copy or save it again"
                   : "save the model again with real weights, not fake or meta tensors");
}

Datum archive_tensor(Archive *archive, const char *name, DType dtype, int rank,
                     const int64_t *sizes, const int64_t *strides, int64_t offset,
                     const char *label) {
    const Module *module = archive->module;
    if (rank < 0 || rank > MAX_RANK)
        module_refuse(
            module, "the tensor %s has %d dimensions, and Tenon's limit is %d; save it with fewer",
            label, rank, MAX_RANK);
    Layout layout = {.rank = rank};
    for (int d = 0; d < rank; d++) {
        layout.sizes[d] = sizes[d];
        layout.strides[d] = strides[d];
    }
    TensorObject *base = whole_entry(archive, name, dtype);
    int64_t available = base->layout.sizes[0];
    if (offset < 0 || !layout_is_possible(rank, sizes, strides) ||
        (layout_count(&layout) && offset > available - layout_span(&layout)))
        reaches_outside(module, label, &layout, offset, available);
    char *data = base->data + min_int(offset, available) * dtype_size(dtype);
    return (Datum){TENON_KIND_TENSOR,
                   .tensor = new_tensor(module->arena, base, data, dtype, layout)};
}
