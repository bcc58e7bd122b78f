// Follows where values may come from, to find the saved tensors and containers that the code may
// change. A wrong "may" only keeps a weight from being folded, so doubt counts as a write.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

// ---- Origins, and sets of them ----

Origin *origin_create(Script *s, OriginKind kind, const Class *class) {
    int field_count = class ? class->attributes.count : 0;
    script_spend(s, 4 + field_count);
    Origin *origin = NEW(s->arena, Origin, 1);
    *origin =
        (Origin){kind, s->origins.count, class, NEW(s->arena, Field, field_count), .slot = NONE};
    for (int i = 0; i < field_count; i++)
        origin->fields[i] = (Field){term_none(), .slot = NONE};
    PUSH(s->arena, s->origins, origin);
    return origin;
}

Origin *origin_for(Script *s, const void *key, int part, OriginKind kind, const Class *class) {
    uintptr_t whole_key[] = {(uintptr_t)key, (uintptr_t)part};
    int *place = table_place(s->arena, &s->origin_places, whole_key, sizeof whole_key);
    if (*place == NONE)
        *place = origin_create(s, kind, class)->id;
    return s->origins.items[*place];
}

Origin *origin_for_class(Script *s, const Class *class) {
    return origin_for(s, class, 0, class_has_base(class, "Enum") ? ORIGIN_ENUM : ORIGIN_INSTANCE,
                      class);
}

Origins origins_only(Script *s, const Origin *origin) {
    return (Origins){arena_copy(s->arena, &origin->id, sizeof(int)), 1, 1};
}

static bool includes(Origins all, Origins some) {
    int found = 0;
    EACH (const int, id, all) {
        if (found == some.count)
            break;
        found += *id == some.items[found];
    }
    return found == some.count;
}

Origins origins_join(Script *s, Origins a, Origins b) {
    enum { IDS_IN_A_STEP = 32 };
    script_spend(s, (a.count + b.count) / IDS_IN_A_STEP);
    if (includes(a, b))
        return a;
    if (includes(b, a))
        return b;
    Origins both = {NEW(s->arena, int, a.count + b.count), 0, a.count + b.count};
    int i = 0, j = 0;
    while (i < a.count || j < b.count) {
        bool from_a = j == b.count || (i < a.count && a.items[i] <= b.items[j]);
        int id = both.items[both.count++] = from_a ? a.items[i++] : b.items[j];
        j += j < b.count && b.items[j] == id;
    }
    return both;
}

// ---- What is learnt ----

void learn(Script *s, bool *fact) {
    s->is_stale |= !*fact;
    *fact = true;
}

Origins cell_read(Script *s, Cell *cell) {
    cell->pass = s->pass;
    return cell->origins = origins_join(s, cell->origins, s->unnamed);
}

void cell_add(Script *s, Cell *cell, Origins origins) {
    Origins grown = origins_join(s, cell->origins, origins);
    s->is_stale |= grown.count > cell->origins.count && cell->pass == s->pass;
    cell->origins = grown;
}

Origins origins_inside(Script *s, Origins containers) {
    Origins inside = s->unnamed;
    script_spend(s, containers.count);
    EACH (const int, id, containers)
        if (s->origins.items[*id]->kind == ORIGIN_CONTAINER)
            inside = origins_join(s, inside, cell_read(s, &s->origins.items[*id]->contents));
    return inside;
}

static Origins of_kind(Script *s, Origins origins, OriginKind kind) {
    Origins chosen = {0};
    script_spend(s, origins.count / 4);
    EACH (const int, id, origins)
        if (s->origins.items[*id]->kind == kind)
            PUSH(s->arena, chosen, *id);
    return chosen;
}

static void mark_written(Script *s, Origin *origin) {
    if (origin->is_written || origin->kind == ORIGIN_OBJECT || !origin->datum.kind)
        return;
    learn(s, &origin->is_written);
    EACH (Origin *, other, origin->written_too)
        mark_written(s, *other);
}

static void write_to(Script *s, Origins origins) {
    script_spend(s, origins.count / 4);
    EACH (const int, id, origins)
        mark_written(s, s->origins.items[*id]);
}

void check_change(const Script *s) {
    if (s->open_awaits)
        script_refuse(s, "this changes something while an Await is still to be waited for, and "
                         "Tenon does its work at once; wait for it first");
}

// Tenon does an Await's work at once, so what it could see must not change before it is waited for.
// A tensor or a container that was made after the Await may.
static void change_values(Script *s, Origins origins) {
    EACH (const int, id, origins)
        if (s->origins.items[*id]->awaits_before != s->awaits)
            check_change(s);
    write_to(s, origins);
}

// If an operator fails inside `with`, `__exit__` runs only at the start of the next call (with.c).
// That is soon enough for the state, but not for the caller's tensors, so it may not write those.
static void write_in_place(Script *s, Origins origins) {
    change_values(s, origins);
    EACH (const int, id, origins) {
        Origin *origin = s->origins.items[*id];
        if (s->exit_depth && origin->is_input)
            script_refuse(s, "__exit__ may write to an argument, which Tenon could not do if an "
                             "operator failed inside `with`; write to it after the block");
        origin->is_written |= origin->is_input;
    }
}

static void insert_into(Script *s, Origins containers, Origins items) {
    script_spend(s, containers.count / 4);
    EACH (const int, id, containers)
        if (s->origins.items[*id]->kind == ORIGIN_CONTAINER)
            cell_add(s, &s->origins.items[*id]->contents, items);
}

// ---- What operators do ----

static const unsigned *effects_of(Script *s, const char *kind, const Arguments *arguments,
                                  int result_count) {
    int count = arguments->terms.count;
    int first_named = count - arguments->keywords.count;
    KnownOperand *operands = NEW(s->arena, KnownOperand, count);
    for (int i = 0; i < count; i++) {
        Term term = arguments->terms.items[i];
        operands[i].kinds = term.kind == TERM_KNOWN ? 1U << term.known.kind : ANY_KIND;
        operands[i].keyword = i < first_named ? NULL : arguments->keywords.items[i - first_named];
        operands[i].is_false = term_is(term, TENON_KIND_BOOL) && !term.known.scalar.truth;
    }
    // Sorting a list changes it. Only the results show that a variable is a tensor instead.
    if (count && result_count > 1 && !strcmp(kind, "aten::sort"))
        operands[0].kinds = 1U << TENON_KIND_TENSOR;
    return effects_of_call(&s->effects, kind, operands, count);
}

static void note_changes(Script *s, const char *kind, const Arguments *arguments, int position,
                         unsigned effects) {
    Origins first = arguments->terms.items[0].origins;
    Origins operand = arguments->terms.items[position].origins;
    if (effects & EFFECT_INSERTED)
        insert_into(s, first, operand);
    if (effects & EFFECT_ITEMS_INSERTED)
        insert_into(s, first, origins_inside(s, operand));
    if (effects & EFFECT_EDITED)
        change_values(s, operand);
    if (!(effects & EFFECTS_THAT_WRITE) || !operand.count)
        return;
    if (effects & EFFECT_ITEMS_WRITTEN)
        operand = origins_join(s, operand, origins_inside(s, operand));
    // Some writes are refused, as in `__exit__`. One that is only possible, such as to running
    // statistics or to an operand with an unfamiliar keyword, is no reason to refuse a model.
    bool is_likely = effects & EFFECT_WRITTEN &&
                     (position == 0 || !is_torch_operator(kind) || has_keyword(arguments, "out"));
    if (is_likely)
        write_in_place(s, operand);
    else
        write_to(s, operand);
}

// The origin of a new container that holds the operand's items, or views of it. The container also
// holds itself, which stands for the pairs that `items` gives. `dict` takes such pairs.
static Origins collection(Script *s, const char *name, const Tree *site, Term operand) {
    Origin *made = origin_for(s, site, 0, ORIGIN_CONTAINER, NULL);
    Origins only = origins_only(s, made);
    cell_add(s, &made->contents, only);
    cell_add(s, &made->contents, of_kind(s, operand.origins, ORIGIN_TENSOR));
    Origins items = origins_inside(s, operand.origins);
    cell_add(s, &made->contents, items);
    if (is_listed(" copy list sorted ", name))
        made->declared = sole_declaration(s, operand.origins);
    if (is_listed(" copy keys list sorted values ", name))
        made->number_kinds = collected_number_kinds(s, name, operand);
    if (!strcmp(name, "dict"))
        cell_add(s, &made->contents, origins_inside(s, items));
    return only;
}

// `einsum` gives a view only if it has one operand, which an equation without a comma shows.
static bool is_einsum_of_several(const char *name, const Arguments *arguments) {
    enum { LONGEST_SEARCHED = 256 };
    const Term *equation = arguments->terms.items;
    return !strcmp(name, "einsum") && term_is(*equation, TENON_KIND_STRING) &&
           memchr(equation->known.string->text, ',',
                  (size_t)min_int((int64_t)equation->known.string->length, LONGEST_SEARCHED));
}

// The origins of a result that is new. `joined` are the lists whose items it may have. While an
// Await is open, new results get an origin of their own, so that writing to them is allowed.
static Origins new_result(Script *s, Origins joined) {
    if (!s->open_awaits)
        return origins_join(s, joined, s->unnamed);
    Origin *made = origin_for(s, &s->awaits, s->awaits, ORIGIN_CONTAINER, NULL);
    made->awaits_before = s->awaits;
    made->number_kinds |= collected_number_kinds(s, "list", term_variable(NONE, joined));
    cell_add(s, &made->contents, origins_inside(s, joined));
    return origins_only(s, made);
}

// `add`, `mul` and `slice` make a new container only of lists, and nearly always get tensors. To
// save an origin for each of them, their result shares those of any containers among the operands.
Origins operator_flow(Script *s, const char *kind, const Arguments *arguments, int result_count) {
    const char *name = strrchr(kind, ':') + 1;
    const unsigned *effects = effects_of(s, kind, arguments, result_count);
    Origins aliased = {0}, collected = {0}, joined = {0};
    for (int i = 0; i < arguments->terms.count; i++) {
        Term operand = arguments->terms.items[i];
        note_changes(s, kind, arguments, i, effects[i]);
        if (effects[i] & EFFECT_ALIASED)
            aliased = origins_join(s, aliased, operand.origins);
        if (effects[i] & EFFECT_ITEMS_ALIASED && !is_einsum_of_several(name, arguments))
            aliased = origins_join(s, aliased, origins_inside(s, operand.origins));
        if (!(effects[i] & (EFFECT_COLLECTED | EFFECT_ITEMS_COLLECTED)))
            continue;
        if (is_listed(" add mul slice ", name))
            joined = origins_join(s, joined, of_kind(s, operand.origins, ORIGIN_CONTAINER));
        else
            collected = collection(s, name, arguments->site, operand);
    }
    if (!collected.count)
        return origins_join(s, aliased, new_result(s, joined));
    // `values` gives a new list for a dict, and a view for a sparse tensor.
    return origins_join(s, of_kind(s, aliased, ORIGIN_TENSOR), collected);
}
