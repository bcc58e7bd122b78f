// The mask runs on a few keys at a time, from each end of a chunk, until it finds one that is seen.
// Unseen keys between two seen ones are not left out.
#include "target/steps/keys.h"

#include <string.h>

enum {
    STRIP = 128,        // the keys that are looked at first, from either end of a chunk
    FEWEST_TRIMMED = 32 // with no more, looking costs what it could save
};

Status keys_run_step(Tile *tile, int step, Stretch keys) {
    tile->inner_done = keys.start;
    tile->box.length[tile->nest->inner.items[0]] = keys.end - keys.start;
    return tile_run_slice(tile, &tile->nest->steps[ON_REQUEST].items[step], tile->locals);
}

// Drops the keys that no row sees from one end. Once a strip has had none, many more may follow, as
// in a cache that is mostly empty, so whole chunks are looked at.
static Status trim(Tile *tile, Mask mask, Stretch *masked, Stretch *keys, bool from_start) {
    const char *seen = tile->locals + mask.seen_at;
    const char *found = NULL;
    int64_t strip = min_int(STRIP, keys_in_chunk(tile));
    Status status = TENON_OK;
    while (!found && keys->start < keys->end && status == TENON_OK) {
        int64_t key = from_start ? keys->start : keys->end - 1;
        if (key < masked->start || key >= masked->end) {
            int64_t length = min_int(strip, keys->end - keys->start);
            int64_t first = from_start ? key : keys->end - length;
            *masked = (Stretch){first, first + length};
            status = keys_run_step(tile, mask.step, *masked);
            strip = keys_in_chunk(tile);
        }
        const char *first = seen + max_int(keys->start - masked->start, 0);
        int64_t length = seen + (min_int(keys->end, masked->end) - masked->start) - first;
        found = from_start ? memchr(first, 1, (size_t)length) : memrchr(first, 1, (size_t)length);
        if (from_start)
            keys->start += found ? found - first : length;
        else
            keys->end -= length - (found ? found - first + 1 : 0);
    }
    return status;
}

Status keys_next(KeyWalk *walk, Tile *tile, Mask mask, Stretch *keys) {
    bool trims = mask.step != NONE && tile->inner_points > FEWEST_TRIMMED;
    Status status = trims ? trim(tile, mask, &walk->masked, &walk->rest, true) : TENON_OK;
    *keys = (Stretch){walk->rest.start,
                      min_int(walk->rest.start + keys_in_chunk(tile), walk->rest.end)};
    walk->rest.start = keys->end;
    return status == TENON_OK && trims ? trim(tile, mask, &walk->masked, keys, false) : status;
}
