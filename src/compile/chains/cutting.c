// Tries bands of several heights on a chain, and estimates what each would cost. Low bands keep the
// windows in the cache, but each reads the weights again, and enters every kernel.
#include "compile/chains/rolling.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum {
    // So that threads can share them evenly. A thread that starts in the middle must first make
    // what the band before would have left, and about this many do.
    FEWEST_BANDS = 12,
    FRESH_STARTS = 3,
    USUAL_THREADS = 4,
    STEP_CYCLES = 300,
    // A product reads its other factor once for this many rows, even outside a chain. It wastes
    // about this many at the edge of its tiles.
    BLOCK_ROWS = 192,
    WASTED_ROWS = 1,
    // The BY_ constants are the bytes that move in a cycle. A stored buffer goes to a shared cache
    // and back, or if it is larger than that cache, to memory and back.
    SHARED_CACHE_BYTES = 8 << 20,
    BY_CACHE = 8,
    BY_MEMORY = 4,
    // A buffer this large counts for more than its time, so that working memory stays small.
    HUGE_BYTES = 24 << 20,
    BY_HUGE = 1,
    BY_FROZEN = 32, // weights that are packed already, and so are fetched during the arithmetic
    BY_LIVE = 8,    // weights that each band must pack
    BY_COPY = 32,   // what a window keeps from one band for the next
    PRODUCTS_A_CYCLE = 24,
    INSTRUCTIONS_A_CYCLE = 16 // counting each lane
};

// Up to half of a core's own cache is free, since the rest is needed for what streams through. From
// one and a half times that cache on, every byte costs.
double storing_cycles(int64_t bytes, int64_t cache_bytes) {
    double spilt = fmin(fmax(2.0 * (double)bytes / (double)cache_bytes - 1, 0), 2) / 2;
    int rate = bytes > SHARED_CACHE_BYTES ? BY_MEMORY : BY_CACHE;
    return spilt * (double)bytes / rate + fmax((double)bytes - HUGE_BYTES, 0) / BY_HUGE;
}

double kernel_cycles(const Kernel *k) {
    double points = (double)kernel_points(k, kernel_axes(k));
    return kernel_contraction(k) == NONE ? points * k->instrs.count / INSTRUCTIONS_A_CYCLE
                                         : points / PRODUCTS_A_CYCLE;
}

// ---- Axes ----

// The window that an instruction reaches, or NONE.
static int window_of(const Chain *chain, const Lowered *lowered, Ref ref) {
    if (!instr_is_access(kernel_instr(lowered->kernel, ref)))
        return NONE;
    Prim prim = lowered->buffers.items[kernel_access(lowered->kernel, ref)->buffer].prim;
    return chain_passed_index(chain, prim);
}

// Whether rows would still follow each other in memory, if the access were cut along this axis too.
static bool stays_in_order(const Kernel *k, Ref ref, const Roller *roller, int axis) {
    int64_t span = kernel_stride(k, ref, axis) * (kernel_extent(k, axis) - 1);
    for (int i = roller->cut_count - 1; i >= 0; i--) {
        int64_t stride = kernel_stride(k, ref, roller->cut_axes[i]);
        if (stride < span)
            return false;
        span += stride * (roller->extents[i] - 1);
    }
    return kernel_stride(k, ref, axis) > 0;
}

// A frozen factor is packed once for all bands, so it must be the same in each.
static bool can_cut(const Kernel *k, IntArray accesses, const Roller *roller, int axis) {
    EACH (const Access, access, k->accesses)
        if (access->is_frozen && access->strides[axis] != SLOT_ZERO)
            return false;
    EACH (const Ref, ref, accesses)
        if (!stays_in_order(k, *ref, roller, axis))
            return false;
    return true;
}

// Cuts the kernel along as many outer axes as it can, from the longest stride down.
static Roller deepest_roller(const Kernel *k, IntArray accesses) {
    Roller roller = {k, .rows = 1};
    Ref last = accesses.items[accesses.count - 1];
    AxisSet left = k->outer;
    while (left && roller.cut_count < MAX_CUT_AXES) {
        int next = lowest_axis(left);
        EACH_AXIS (axis, left)
            next = kernel_stride(k, last, axis) > kernel_stride(k, last, next) ? axis : next;
        left &= ~AXIS_BIT(next);
        if (!can_cut(k, accesses, &roller, next))
            break;
        roller.cut_axes[roller.cut_count] = next;
        roller.rows *= roller.extents[roller.cut_count++] = kernel_extent(k, next);
    }
    return roller;
}

// Notes which elements of a window an access reaches in the roller's first row. Accesses that move
// alike from row to row share one footprint.
static void add_footprint(Arena *arena, Roller *roller, const Lowered *lowered, Ref ref,
                          int window) {
    const Kernel *k = lowered->kernel;
    const Access *access = kernel_access(k, ref);
    int64_t offset =
        lowered->buffers.items[access->buffer].offset + k->slots.items[access->offset].value;
    Footprint new = {window, kernel_instr(k, ref)->kind == INSTR_STORE,
                     .first = {offset, offset + 1}};
    AxisSet whole = kernel_axes(k);
    for (int i = 0; i < roller->cut_count; i++) {
        new.strides[i] = kernel_stride(k, ref, roller->cut_axes[i]);
        whole &= ~AXIS_BIT(roller->cut_axes[i]);
    }
    EACH_AXIS (axis, whole) {
        int64_t span = kernel_stride(k, ref, axis) * (kernel_extent(k, axis) - 1);
        *(span < 0 ? &new.first.start : &new.first.end) += span;
    }
    EACH (Footprint, old, roller->footprints) {
        if (old->window == window && old->writes == new.writes &&
            !memcmp(old->strides, new.strides, sizeof new.strides)) {
            stretch_include(&old->first, new.first);
            return;
        }
    }
    PUSH(arena, roller->footprints, new);
}

// ---- Trying ----

// A member, cut along its first few axes. Each depth is worked out when it is first wanted.
typedef struct Depths {
    IntArray accesses; // to what is passed
    Roller deepest;
    Roller rollers[MAX_CUT_AXES + 1];
} Depths;

typedef struct Cutter {
    Arena *arena;
    const Chain *chain;
    int64_t cache_bytes;
    Depths *depths; // by member
    Stretch *stretches;
} Cutter;

// Cut along as few axes as give it this many rows.
static Roller roller_with_rows(const Cutter *c, int member, int64_t rows) {
    Depths *depths = &c->depths[member];
    const Lowered *lowered = c->chain->members.items[member].lowered;
    Roller roller = depths->deepest;
    while (roller.cut_count && roller.rows / roller.extents[roller.cut_count - 1] >= rows)
        roller.rows /= roller.extents[--roller.cut_count];
    Roller *known = &depths->rollers[roller.cut_count];
    if (!known->k) {
        EACH (const Ref, ref, depths->accesses)
            add_footprint(c->arena, &roller, lowered, *ref, window_of(c->chain, lowered, *ref));
        *known = roller;
    }
    return *known;
}

Stretch band_rows(const Cutting *cutting, int64_t band) {
    assert(cutting->rolling.rollers.items);
    const Roller *last = &cutting->rolling.rollers.items[cutting->rolling.rollers.count - 1];
    int64_t extent = last->extents[last->cut_count - 1];
    int64_t along = divide_up(extent, cutting->height);
    int64_t start = band % along * cutting->height;
    int64_t first = band / along * extent;
    return (Stretch){first + start, first + min_int(start + cutting->height, extent)};
}

// A product's other factor, which every band needs whole.
typedef struct Shared {
    int64_t bytes;
    double cycles; // to go over it once
    int64_t rows;  // that use each element
} Shared;

static Shared shared_factor(const Roller *roller) {
    const Kernel *k = roller->k;
    Shared shared = {.rows = 1};
    if (!roller->cut_count)
        return shared;
    Ref sum = kernel_contraction(k);
    for (Ref ref = 0; ref < sum; ref++) {
        const Instr *load = kernel_instr(k, ref);
        if (load->kind != INSTR_LOAD || !(load->axes & ~k->outer) ||
            kernel_varies(k, ref, roller->cut_axes[roller->cut_count - 1]))
            continue;
        AxisSet axes = load->axes;
        for (int i = 0; i < roller->cut_count; i++)
            axes &= ~AXIS_BIT(roller->cut_axes[i]);
        int64_t bytes = kernel_points(k, axes) * dtype_size(load->dtype);
        shared.bytes += bytes;
        shared.cycles += (double)bytes / (kernel_access(k, ref)->is_frozen ? BY_FROZEN : BY_LIVE);
        shared.rows = kernel_points(k, k->outer & ~axes);
    }
    return shared;
}

// What bands cost one member: entering it for each, the rows that threads repeat or wait for, and
// more passes over a product's other factor. `fresh` is the rows that it makes in a thread's first
// band, and `spills` says that the windows and the weights do not fit in the cache together.
static double member_cycles(const Roller *roller, int64_t bands, Stretch fresh, bool spills) {
    Shared shared = shared_factor(roller);
    double own = kernel_cycles(roller->k);
    double repeated =
        fmax((double)(fresh.end - fresh.start) / (double)roller->rows - 1.0 / (double)bands, 0);
    // The share of the time in which some of two or four threads would wait for the last band.
    double idle =
        (double)(round_up(bands, USUAL_THREADS) + round_up(bands, 2)) / (double)(2 * bands) - 1;
    double cycles = (double)bands * STEP_CYCLES + (FRESH_STARTS * repeated + idle / 2) * own;
    if (!shared.bytes)
        return cycles;
    bool is_live = shared.cycles * BY_FROZEN > (double)shared.bytes;
    double more_passes = fmax((double)bands - ceil((double)shared.rows / BLOCK_ROWS), 0);
    return cycles + more_passes * WASTED_ROWS * own / (double)shared.rows +
           (spills || is_live ? more_passes * shared.cycles : 0);
}

// The `cycles` of a cutting, estimated from one band in the middle.
static double cutting_cycles(const Cutter *c, const Cutting *cutting) {
    const Rolling *r = &cutting->rolling;
    Stretch *rows = c->stretches;
    Stretch *read = rows + r->rollers.count;
    Stretch *reached = read + r->windows.count;
    memset(rows, 0, (size_t)r->rollers.count * sizeof *rows);
    rows[r->rollers.count - 1] = band_rows(cutting, cutting->bands / 2);
    rolling_plan_band(r, rows, read, reached);

    int64_t held = 0;
    int64_t passed = 0;
    for (int i = 0; i < r->windows.count; i++) {
        int size = dtype_size(r->windows.items[i].dtype);
        held += max_int(reached[i].end - reached[i].start, 0) * size;
        passed += r->windows.items[i].count * size;
    }
    int64_t shared = 0;
    EACH (const Roller, roller, r->rollers)
        shared += shared_factor(roller).bytes;
    // All that is passed spills as much as one band's windows do, with the weights that share the
    // cache.
    int64_t resident = held + min_int(shared, c->cache_bytes / 4) + 1;
    double cycles = storing_cycles(resident, c->cache_bytes) / (double)resident * (double)passed;
    cycles += fmax((double)held * (double)cutting->bands - (double)passed, 0) / BY_COPY;
    for (int i = 0; i < r->rollers.count; i++)
        cycles += member_cycles(&r->rollers.items[i], cutting->bands, rows[i],
                                held + shared > c->cache_bytes);
    return cycles;
}

static void cut_members(const Cutter *c, Cutting *cutting, Roller last) {
    int member = 0;
    EACH (Roller, roller, cutting->rolling.rollers) {
        bool is_last = member == cutting->rolling.rollers.count - 1;
        *roller = is_last ? last : roller_with_rows(c, member++, cutting->bands);
    }
}

// Each height is about three quarters of the one before.
static void try_heights(const Cutter *c, Roller last, Cutting *best, Roller *best_last) {
    int64_t extent = last.extents[last.cut_count - 1];
    Cutting cutting = *best;
    for (int64_t most = extent; most > 0; most = min_int(most * 3 / 4, cutting.height - 1)) {
        cutting.height = divide_up(extent, divide_up(extent, most));
        cutting.bands = last.rows / extent * divide_up(extent, cutting.height);
        if (cutting.bands < FEWEST_BANDS)
            continue;
        if ((double)cutting.bands * STEP_CYCLES * c->chain->members.count > best->cycles)
            return;
        cut_members(c, &cutting, last);
        cutting.cycles = cutting_cycles(c, &cutting);
        if (cutting.cycles < best->cycles) {
            *best = cutting;
            *best_last = last;
        }
    }
}

Cutting best_cutting(Arena *arena, const PrimGraph *g, const Chain *chain, int64_t cache_bytes) {
    int count = chain->members.count;
    Cutter c = {arena, chain, cache_bytes, NEW(arena, Depths, count),
                NEW(arena, Stretch, count + 2 * chain->passed.count)};
    Cutting best = {.cycles = INFINITY};
    EACH (const Prim, passed, chain->passed) {
        const PrimNode *node = prim_node(g, *passed);
        PUSH(arena, best.rolling.windows, (Window){node->dtype, node->count, .limit = node->limit});
    }
    for (int i = 0; i < count; i++) {
        const Lowered *lowered = chain->members.items[i].lowered;
        for (Ref ref = 0; ref < lowered->kernel->instrs.count; ref++)
            if (window_of(chain, lowered, ref) != NONE)
                PUSH(arena, c.depths[i].accesses, ref);
        c.depths[i].deepest = deepest_roller(lowered->kernel, c.depths[i].accesses);
        PUSH(arena, best.rolling.rollers, c.depths[i].deepest);
    }
    Roller best_last = {0};
    const Roller *deepest = &c.depths[count - 1].deepest;
    int64_t rows = 1;
    for (int i = 0; i < deepest->cut_count; i++) {
        rows *= deepest->extents[i];
        Roller last = roller_with_rows(&c, count - 1, rows);
        if (last.cut_count)
            try_heights(&c, last, &best, &best_last);
    }
    if (best_last.k)
        cut_members(&c, &best, best_last);
    return best;
}
