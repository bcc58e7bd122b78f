// The function around the bodies: which outer point a thread has, and each stage's loop.
//
// Every thread of a team must reach its barriers and shuffles. So a spare team at the end of the
// grid does not return: it repeats the last team's work, and stores nothing.
#include "target/cuda/source/source.h"

#include "base/datum/layout.h"
#include "target/cuda/source/coder.h"

#include <inttypes.h>
#include <string.h>

void write_text_line(Coder *c, const char *format, ...) {
    c->indent -= *format == '}';
    text_print(&c->text, "%*s", *format == '#' ? 0 : 4 * c->indent, "");
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&c->text, format, arguments);
    va_end(arguments);
    c->indent += c->text.bytes[c->text.length - 1] == '{';
    text_append(&c->text, "\n", 1);
}

// ---- Points ----

static const char *steps_along(Coder *c, int axis) {
    int step = scheme_step(c->scheme, axis);
    return arena_print(c->arena, "(((Count)n%d + %d) / %d)", c->k->extents[axis], step - 1, step);
}

static const char *steps_of(Coder *c, AxisSet axes) {
    Text text = {.arena = c->arena};
    text_print(&text, "(Count)1");
    EACH_AXIS (axis, axes)
        text_print(&text, " * %s", steps_along(c, axis));
    return text_string(&text);
}

// Takes the variable `rest` apart into a place along each axis. The lanes' axis turns fastest.
static void write_coordinates(Coder *c, AxisSet axes) {
    for (int is_first = 1; is_first >= 0; is_first--) {
        for (int axis = c->k->axis_count - 1; axis >= 0; axis--) {
            bool has_lanes = c->scheme->lane_axes & AXIS_BIT(axis);
            if (!(axes & AXIS_BIT(axis)) || has_lanes != is_first)
                continue;
            axes &= ~AXIS_BIT(axis);
            const char *steps = steps_along(c, axis);
            write_text_line(c, "Offset i%d = rest%s%s * %d;", axis, axes ? " % " : "",
                            axes ? steps : "", scheme_step(c->scheme, axis));
            if (axes)
                write_text_line(c, "rest /= %s;", steps);
        }
    }
}

// Declares `count`: how many of a vector's lanes lie within its axis. `condition` says whether the
// vector exists at all.
static void write_lane_count(Coder *c, AxisSet lane_axes, const char *condition) {
    int axis = lowest_axis(lane_axes);
    int extent = axis == NONE ? SLOT_ONE : c->k->extents[axis];
    if (axis == NONE || c->scheme->width == 1 ||
        (kernel_is_pinned(c->k, extent) && kernel_extent(c->k, axis) % c->scheme->width == 0))
        write_text_line(c, "const int count = %s ? WIDTH : 0;", condition);
    else
        write_text_line(c,
                        "const int count = (Offset)n%d - i%d < WIDTH ? (Offset)n%d - i%d : WIDTH;",
                        extent, axis, extent, axis);
}

static void write_outer_point(Coder *c) {
    const Scheme *s = c->scheme;
    AxisSet outer = scheme_outer_axes(s, c->k);
    bool is_by_rows = s->mapping == MAP_ROWS;
    write_text_line(c, "const int member = threadIdx.x %s;", is_by_rows ? "% TEAM" : "/ TEAMS");
    write_text_line(c, "Count rest = (Count)blockIdx.x * TEAMS + threadIdx.x %s;",
                    is_by_rows ? "/ TEAM" : "% TEAMS");
    write_text_line(c, "const bool exists = rest < %s;", steps_of(c, outer));
    if (s->team == 1)
        write_text_line(c, "if (!exists) return;");
    else
        write_text_line(c, "rest = exists ? rest : %s - 1;", steps_of(c, outer));
    write_coordinates(c, outer);
    write_lane_count(c, s->lane_axes & outer, "true");
}

// ---- Stages ----

typedef struct Staging {
    Coder *c;
    Stages stages;
    bool *is_kept; // by instruction, from the stage that computed it on
    int registers; // that those take
} Staging;

// Keeps those operands of a later stage's instruction that this stage computes `now` and that vary
// along the row, for as long as there are registers for them.
static void keep_operands(Staging *g, const Instr *user, AxisSet row, const bool *now,
                          bool *keeps) {
    const Scheme *s = g->c->scheme;
    EACH_OPERAND (ref, user) {
        const Instr *instr = kernel_instr(g->c->k, *ref);
        if (!now[*ref] || g->is_kept[*ref] || keeps[*ref] || !(instr->axes & row))
            continue;
        int registers = s->trips * s->width * (int)divide_up(dtype_size(instr->dtype), sizeof(int));
        keeps[*ref] = g->registers + registers <= KEPT_REGISTERS;
        g->registers += keeps[*ref] ? registers : 0;
    }
}

// What a later pass along the same row would otherwise load or compute again.
static bool *choose_kept(Staging *g, const Stage *stage, const bool *now) {
    Coder *c = g->c;
    const Kernel *k = c->k;
    bool *keeps = NEW(c->arena, bool, k->instrs.count);
    if (!c->scheme->trips)
        return keeps;
    bool *given = NEW(c->arena, bool, k->instrs.count);
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        given[ref] = g->is_kept[ref] || now[ref];
    EACH (const Stage, later, g->stages.list) {
        if (later <= stage || later->over != stage->over)
            continue;
        const bool *needed = kernel_needed(c->arena, k, later->effects, given);
        for (Ref user = 0; user < k->instrs.count; user++)
            if (needed[user])
                keep_operands(g, kernel_instr(k, user), stage->over & c->scheme->lane_axes, now,
                              keeps);
    }
    return keeps;
}

static void declare_arrays(Coder *c, const Stage *stage, const bool *keeps) {
    int totals = c->scheme->mapping == MAP_ROWS ? 1 : c->scheme->width;
    for (Ref ref = 0; ref < c->k->instrs.count; ref++)
        if (keeps[ref])
            write_text_line(c, "%s k%d[%d][WIDTH];", value_type(kernel_dtype(c->k, ref)), ref,
                            c->scheme->trips);
    EACH (const Ref, ref, stage->reductions) {
        const Instr *instr = kernel_instr(c->k, *ref);
        DType dtype = total_dtype(c, *ref);
        write_text_line(c, "%s r%d[%d];", value_type(dtype), *ref, totals);
        write_text_line(c, "#pragma unroll");
        write_text_line(c, "for (int l = 0; l < %d; l++) r%d[l] = %s;", totals, *ref,
                        constant_text(c->arena, dtype, op_identity(instr->op, dtype)));
    }
}

// A warp that scans needs all its members in every trip, so spare ones repeat the last point.
static void begin_inner_loop(Coder *c, AxisSet over) {
    const Scheme *s = c->scheme;
    bool scans = c->k->is_ordered && s->team > 1;
    write_text_line(c, "const Count steps = %s;", steps_of(c, over));
    if (s->trips) {
        write_text_line(c, "#pragma unroll");
        write_text_line(c, "for (int trip = 0; trip < %d; trip++) {", s->trips);
        write_text_line(c, "const Count step = trip * TEAM + member;");
        write_text_line(c, "if (step >= steps) continue;");
    } else {
        write_text_line(c, "#pragma unroll %d",
                        c->k->instrs.count < SHORT_BODY && !scans ? UNROLLED_TRIPS : 1);
        write_text_line(c, "for (Count step = member; step %s< steps; step += TEAM) {",
                        scans ? "- member " : "");
    }
    write_text_line(c, "Count rest = %s;", scans ? "step < steps ? step : steps - 1" : "step");
    write_coordinates(c, over);
    if (s->lane_axes & over)
        write_lane_count(c, s->lane_axes & over, scans ? "step < steps" : "true");
}

// Takes from `needed` what is the same all through the loop, and writes it.
static void hoist(Coder *c, const Stage *stage, bool *needed) {
    bool *hoisted = NEW(c->arena, bool, c->k->instrs.count);
    for (Ref ref = 0; ref < c->k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(c->k, ref);
        hoisted[ref] = needed[ref] && !instr_is_effect(instr) &&
                       !(instr->axes & (stage->over | c->scheme->lane_axes));
        needed[ref] &= !hoisted[ref];
    }
    write_body(c, &(Body){.needed = hoisted});
}

// Ends a stage: each member gets the team's totals. The barrier is needed even without totals,
// since every member must finish reading before another stores in place.
static void combine_totals(Coder *c, const Stage *stage) {
    const Scheme *s = c->scheme;
    EACH (const Ref, ref, stage->reductions) {
        write_text_line(c, "#pragma unroll");
        write_text_line(c,
                        "for (int l = 0; l < %d; l++) r%d[l] = team_total(r%d[l], %s, exchange);",
                        s->mapping == MAP_ROWS ? 1 : s->width, *ref, *ref, combiner_text(c, *ref));
    }
    write_text_line(c, s->mapping == MAP_ROWS && s->team <= WARP ? "__syncwarp();"
                                                                 : "__syncthreads();");
}

// The values that an earlier stage kept and that something in `needed` uses. They join `needed`.
static bool *find_recalled(Staging *g, bool *needed) {
    const Kernel *k = g->c->k;
    bool *recalls = NEW(g->c->arena, bool, k->instrs.count);
    for (Ref user = 0; user < k->instrs.count; user++)
        if (needed[user])
            EACH_OPERAND (operand, kernel_instr(k, user))
                if (g->is_kept[*operand])
                    recalls[*operand] = needed[*operand] = true;
    return recalls;
}

static void write_stage(Staging *g, const Stage *stage) {
    Coder *c = g->c;
    const Scheme *s = c->scheme;
    AxisSet over = stage->over & ~scheme_outer_axes(s, c->k);
    bool *needed = kernel_needed(c->arena, c->k, stage->effects, g->is_kept);
    const bool *keeps = choose_kept(g, stage, needed);
    const bool *recalls = find_recalled(g, needed);
    declare_arrays(c, stage, keeps);
    write_text_line(c, "{");
    write_text_line(c, "const bool stores = exists%s;", over ? "" : " && member == 0");
    if (over) {
        hoist(c, stage, needed);
        begin_inner_loop(c, over);
    }
    write_body(c,
               &(Body){s->lane_axes & (scheme_outer_axes(s, c->k) | over), needed, recalls, keeps});
    if (over)
        write_text_line(c, "}");
    write_text_line(c, "}");
    for (Ref ref = 0; ref < c->k->instrs.count; ref++)
        g->is_kept[ref] |= keeps[ref];
    bool is_last = stage == &g->stages.list.items[g->stages.list.count - 1];
    if (s->team > 1 && !is_last)
        combine_totals(c, stage);
}

// ---- Tiles ----

// Each thread takes a few rows of the square. `fast` is the axis that its neighbours are along.
static void begin_tile_loop(Coder *c, int fast, int slow) {
    int rows_at_once = c->scheme->block / TILE_SIDE;
    write_text_line(c, "#pragma unroll");
    write_text_line(c, "for (int trip = 0; trip < %d; trip++) {", TILE_SIDE / rows_at_once);
    write_text_line(c, "const int column = threadIdx.x %% %d, row = trip * %d + threadIdx.x / %d;",
                    TILE_SIDE, rows_at_once, TILE_SIDE);
    write_text_line(c, "const Offset i%d = corner%d + column, i%d = corner%d + row;", fast, fast,
                    slow, slow);
    write_text_line(c, "if (i%d >= (Offset)n%d || i%d >= (Offset)n%d) continue;", fast,
                    c->k->extents[fast], slow, c->k->extents[slow]);
}

// The block reads each staged load along its contiguous axis into shared memory, and then computes
// along the other axis. A row of the shared array is one longer than the tile's, so that the
// elements of a column lie in different banks and can be read at once.
static void write_tile(Coder *c, const Stage *stage) {
    const Scheme *s = c->scheme;
    int lane_axis = lowest_axis(s->lane_axes);
    write_text_line(c, "Count rest = blockIdx.x;");
    write_coordinates(c, c->k->outer);
    write_text_line(c, "const Offset corner%d = i%d, corner%d = i%d;", lane_axis, lane_axis,
                    s->across, s->across);
    for (Ref ref = 0; ref < c->k->instrs.count; ref++)
        if (is_staged_load(s, c->k, ref))
            write_text_line(c, "__shared__ %s t%d[%d][%d];", memory_type(kernel_dtype(c->k, ref)),
                            ref, TILE_SIDE, TILE_SIDE + 1);
    begin_tile_loop(c, s->across, lane_axis);
    for (Ref ref = 0; ref < c->k->instrs.count; ref++)
        if (is_staged_load(s, c->k, ref))
            write_text_line(c, "t%d[row][column] = *(%s);", ref, address_text(c, ref));
    write_text_line(c, "}");
    write_text_line(c, "__syncthreads();");
    write_text_line(c, "const bool stores = true;");
    begin_tile_loop(c, lane_axis, s->across);
    write_body(c, &(Body){.needed = kernel_needed(c->arena, c->k, stage->effects, NULL)});
    write_text_line(c, "}");
}

// ---- The function ----

static void write_parameters(Coder *c, const char *name) {
    const Kernel *k = c->k;
    text_print(&c->text, "\nextern \"C\" __global__ void __launch_bounds__(%d) %s(",
               c->scheme->block, name);
    for (int i = 0; i < k->buffers.count; i++)
        text_print(&c->text, "%s *b%d, ", memory_type(k->buffers.items[i]), i);
    for (int i = 0; i < k->scalars.count; i++)
        text_print(&c->text, "%s s%d, ", memory_type(k->scalars.items[i]), i);
    for (int i = 0; i < k->slots.count; i++)
        if (!kernel_is_pinned(k, i))
            text_print(&c->text, "long long n%d, ", i);
    write_text_line(c, "int aligned) {");
    for (int i = 0; i < k->slots.count; i++)
        if (kernel_is_pinned(k, i))
            write_text_line(c, "constexpr long long n%d = %" PRId64 ";", i,
                            k->slots.items[i].value);
}

static bool has_long_sums(const Kernel *k, const Scheme *s, const Stages *stages) {
    EACH (const Stage, stage, stages->list) {
        double points = 1;
        EACH_AXIS (axis, stage->over)
            points *= (double)kernel_extent_bound(k, axis);
        if (!s->trips && (points == 0 || points > LONGEST_SHORT_SUM * s->team))
            return true;
    }
    return k->is_ordered;
}

const char *write_source(Arena *arena, const Kernel *k, const Scheme *scheme, const char *name) {
    Coder c = {arena, {.arena = arena}, .k = k, .scheme = scheme};
    Staging g = {&c, kernel_stages(arena, k), .is_kept = NEW(arena, bool, k->instrs.count)};
    c.sums_in_double = has_long_sums(k, scheme, &g.stages);
    write_prelude(&c.text, scheme);
    write_parameters(&c, name);
    if (scheme->mapping == MAP_TILES) {
        write_tile(&c, &g.stages.list.items[0]);
    } else {
        if (scheme->team > 1)
            write_text_line(&c, "__shared__ long long exchange[%d];", scheme->block);
        write_outer_point(&c);
        EACH (const Stage, stage, g.stages.list)
            write_stage(&g, stage);
    }
    write_text_line(&c, "}");
    return text_string(&c.text);
}
