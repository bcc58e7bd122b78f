// An entry cannot change its length in place, nor a deflated one its contents. So the archive is
// written again, and each input of the fuzzer stays a file that `tenon info` can open.
#include "mutate.h"

#include "code/records.h"
#include "format/archive.h"

#include <minizip/zip.h>
#include <string.h>

// Deflating takes longer than all the rest.
enum { DEFLATED_ONE_IN = 32 };
// A change to the file's own bytes ends at a checksum, so the other entries get theirs from here.
enum { ANY_ENTRY_ONE_IN = 8 };

static Bytes zip_entries(Arena *arena, const Archive *archive, const Bytes *contents) {
    const char *path = file_of("", 0);
    zipFile zip = zipOpen(path, APPEND_STATUS_CREATE);
    int method = random_below(DEFLATED_ONE_IN) ? 0 : Z_DEFLATED;
    for (int i = 0; i < archive_count(archive); i++) {
        zipOpenNewFileInZip(zip, arena_print(arena, "a/%s", archive_name(archive, i)), NULL, NULL,
                            0, NULL, 0, NULL, method, method ? Z_BEST_SPEED : 0);
        zipWriteInFileInZip(zip, contents[i].data, (unsigned)contents[i].length);
        zipCloseFileInZip(zip);
    }
    Bytes file = {0};
    require(zipClose(zip, NULL) == ZIP_OK &&
                !read_whole_file(arena, CURRENT_DIRECTORY, path, &file, &(FileFacts){0}),
            "to write an archive");
    return file;
}

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

Bytes mutate_entry(Arena *arena, Bytes old, const char *ending, Mutation mutation) {
    Module module = {arena, .name = "the input"};
    Archive *archive = archive_open(&module, old.data, old.length);
    Bytes *contents = NEW(arena, Bytes, archive_count(archive));
    Bytes *chosen = NULL;
    size_t total = 0;
    if (!random_below(ANY_ENTRY_ONE_IN)) {
        ending = "";
        mutation = mutate_bytes;
    }
    // Each is chosen in proportion to its length.
    for (int i = 0; i < archive_count(archive); i++) {
        contents[i] = archive_read(archive, archive_name(archive, i));
        size_t weight = ends_with(archive_name(archive, i), ending) ? contents[i].length + 1 : 0;
        total += weight;
        chosen = weight && random_below(total) < weight ? &contents[i] : chosen;
    }
    if (!chosen)
        fail(TENON_ERROR_SYNTAX, "no entry ends with %s", ending);
    *chosen = mutation(arena, *chosen);
    return zip_entries(arena, archive, contents);
}
