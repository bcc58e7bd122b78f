// Empty lists and dicts. In TorchScript one still has a type, on which `isinstance`, `sum` and
// `torch.tensor` depend. A value here has none, so these go by what was declared of its origins.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

typedef struct Declared {
    ARRAY(const Tree *) containers; // the lists, dicts and tuples within the declared types
    bool has_gaps;                  // some origin could have any type
    unsigned number_kinds;          // of those origins
} Declared;

void declare_type(Script *s, Term term, const Tree *type) {
    script_spend(s, term.origins.count);
    EACH (const int, id, term.origins) {
        Origin *origin = s->origins.items[*id];
        if (origin->kind != ORIGIN_CONTAINER || origin->declared || *id == s->unnamed.items[0])
            continue;
        origin->declared = type;
        EACH (const Term, item, origin->items)
            declare_type(s, *item, type);
    }
}

static void add_type(Script *s, Declared *declared, const Tree *type) {
    script_spend(s, 1);
    declared->has_gaps |= tree_is_named(type, "Any");
    if (type->kind != TREE_INDEX)
        return;
    const Tree *generic = type->items.items[0];
    if (generic->kind == TREE_NAME && is_listed(" List Dict Tuple ", generic->name))
        PUSH(s->arena, declared->containers, type);
    for (int i = 1; i < type->items.count; i++)
        add_type(s, declared, type->items.items[i]);
}

// A term's origins say only what it may be, so this may list types that the value does not have.
static Declared declared_types(Script *s, Term term) {
    Declared declared = {0};
    script_spend(s, term.origins.count);
    EACH (const int, id, term.origins) {
        const Origin *origin = s->origins.items[*id];
        if (origin->declared) {
            add_type(s, &declared, origin->declared);
            continue;
        }
        declared.has_gaps |= origin->kind == ORIGIN_CONTAINER && *id != s->unnamed.items[0];
        declared.number_kinds |= origin->number_kinds;
    }
    return declared;
}

const Tree *sole_declaration(Script *s, Origins origins) {
    const Tree *found = NULL;
    EACH (const int, id, origins) {
        const Tree *type = s->origins.items[*id]->declared;
        if (type && found && type != found)
            return NULL;
        found = type ? type : found;
    }
    return found;
}

const char *spell_declared_types(Script *s, Term term) {
    Declared declared = declared_types(s, term);
    Text text = {.arena = s->arena};
    if (declared.has_gaps)
        return NULL;
    for (int i = 0; i < declared.containers.count; i++)
        text_print(&text, "%s%s", i ? ", " : "", spell_type(s, declared.containers.items[i]));
    return text.length ? arena_print(s->arena, "[%s]", text_string(&text)) : NULL;
}

// ---- Lists of numbers ----

// A bit for each Kind of number that a `generic` type was declared with, as this parameter.
static unsigned parameter_kinds(Declared declared, const char *generic, int position) {
    unsigned kinds = 0;
    for (int i = 0; i < declared.containers.count; i++) {
        const Tree *type = declared.containers.items[i];
        if (!tree_is_named(type->items.items[0], generic) || position >= type->items.count)
            continue;
        for (Kind kind = TENON_KIND_BOOL; kind <= TENON_KIND_FLOAT; kind++)
            if (tree_is_named(type->items.items[position], kind_name(kind)))
                kinds |= 1U << kind;
    }
    return kinds;
}

static unsigned item_kinds(Declared declared) {
    return parameter_kinds(declared, "List", 1);
}

// The source gives no type to a list literal that has items, so this goes by the constants among
// them. If there are only variables, they may be ints or floats.
unsigned literal_number_kinds(Terms items) {
    unsigned kinds = 0;
    bool has_variable = false;
    EACH (const Term, item, items) {
        has_variable |= item->kind == TERM_VARIABLE;
        for (Kind kind = TENON_KIND_BOOL; kind <= TENON_KIND_FLOAT; kind++)
            if (term_is(*item, kind))
                kinds |= 1U << kind;
    }
    return !kinds && has_variable ? 1U << TENON_KIND_INT | 1U << TENON_KIND_FLOAT : kinds;
}

unsigned collected_number_kinds(Script *s, const char *name, Term source) {
    Declared declared = declared_types(s, source);
    if (is_listed(" keys values ", name))
        return declared.number_kinds |
               parameter_kinds(declared, "Dict", strcmp(name, "keys") ? 2 : 1);
    return declared.number_kinds | item_kinds(declared);
}

static Term is_empty_list(Script *s, Term value) {
    Branches *if_list = branches_open(s, emit_isinstance(s, value, "list"));
    Term is_zero = COMPUTE(s, "aten::eq", COMPUTE(s, "aten::len", value), term_int(0));
    return branches_finish(s, if_list, is_zero, term_bool(false));
}

// A zero, if `kinds` has just one kind of number. Otherwise a run that gets here is refused.
static Term zero_of(Script *s, unsigned kinds) {
    for (Kind kind = TENON_KIND_BOOL; kind <= TENON_KIND_FLOAT; kind++)
        if (kinds == 1U << kind)
            return term_known((Datum){kind, .scalar.bits = 0});
    emit_refusal(s, "the result depends on the type of an empty list, which Tenon cannot tell "
                    "here; handle the empty case apart, or give a dtype");
    return term_none();
}

Term sum_with_declared_type(Script *s, Term list, Term sum) {
    Declared declared = declared_types(s, list);
    unsigned kinds = item_kinds(declared) | declared.number_kinds;
    if (!(kinds & 1U << TENON_KIND_FLOAT))
        return sum;
    Branches *branches = branches_open(s, is_empty_list(s, list));
    return branches_finish(s, branches, zero_of(s, kinds), sum);
}

Term dtype_with_declared_type(Script *s, Term data) {
    Declared declared = declared_types(s, data);
    unsigned kinds = declared.has_gaps ? 0 : item_kinds(declared);
    if (!kinds && !declared.has_gaps)
        return term_none();
    Branches *branches = branches_open(s, is_empty_list(s, data));
    Term dtype = COMPUTE(s, "prim::dtype", COMPUTE(s, "aten::tensor", zero_of(s, kinds)));
    return branches_finish(s, branches, dtype, term_none());
}
