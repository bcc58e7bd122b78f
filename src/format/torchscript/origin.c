// Follows where values may come from, to find the saved tensors and containers that the code may
// change. A wrong "may" only keeps a weight from being folded, so doubt counts as a write.
#include "format/torchscript/script.h"

#include "format/operands.h"
#include "graph/names.h"
#include "passes/effects.h"

#include <string.h>

// ---- Origins, and sets of them ----

Origin *origin_create(Script *s, OriginKind kind, const Class *class) {
    int field_count = class ? class->attributes.count : 0;
    script_spend(s, 4 + field_count);
    Origin *origin = NEW(s->arena, Origin, 1);
    *origin =
        (Origin){kind, s->origins.count, class, NEW(s->arena, Field, field_count), .slot = NONE};
    for (int i = 0; i < field_count; i++)
        origin->fields[i] = (Field){term_known((Datum){0}), .slot = NONE};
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
    for (int i = 0; i < all.count && found < some.count; i++)
        found += all.items[i] == some.items[found];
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
    for (int i = 0, j = 0; i < a.count || j < b.count;) {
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

// No Await can see a tensor or a container that was made after it.
static void change_values(Script *s, Origins origins) {
    EACH (const int, id, origins)
        if (s->origins.items[*id]->awaits_before != s->awaits)
            check_change(s);
    write_to(s, origins);
}

// What `__exit__` does to the state can wait for the next call, but the caller's tensors cannot.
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

static void store_in(Script *s, Origins containers, Origins items) {
    script_spend(s, containers.count / 4);
    EACH (const int, id, containers)
        if (s->origins.items[*id]->kind == ORIGIN_CONTAINER)
            cell_add(s, &s->origins.items[*id]->contents, items);
}

// ---- What operators do ----

// The result may be the first operand, or a view of it.
static const char VIEWS[] =
    " adjoint alias alpha_dropout as_strided as_tensor atleast_1d atleast_2d atleast_3d "
    "broadcast_to conj conj_physical contiguous cpu cuda data dequantize detach diagonal dropout "
    "expand expand_as feature_alpha_dropout feature_dropout flatten imag lift lift_fresh "
    "linalg_diagonal mH mT matrix_H moveaxis movedim narrow numpy_T permute pin_memory positive "
    "ravel real reshape reshape_as resolve_conj resolve_neg select slice squeeze sum_to_size "
    "swapaxes swapdims t to to_dense transpose type_as unflatten unfold unsqueeze view view_as "
    "view_as_complex view_as_real _autocast_to_full_precision _autocast_to_reduced_precision "
    "_cast_Byte _cast_Char _cast_Double _cast_Float _cast_Half _cast_Int _cast_Long _cast_Short "
    "_conj _neg_view _reshape_alias _unsafe_view _unwrap_optional slice_inverse "
    "_fw_primal _make_dual _unpack_dual ";

// The result is a new container, of the first operand's items or of views of it.
static const char COLLECTIONS[] =
    " broadcast_tensors chunk copy dict dsplit hsplit items keys list meshgrid popitem sorted "
    "split "
    "split_with_sizes tensor_split unbind unsafe_chunk unsafe_split unsafe_split_with_sizes values "
    "vsplit ";

// The result may be an item of the first operand, or the default that is the third.
static const char LOOKUPS[] = " cartesian_prod get pop popitem setdefault ";

// On lists, the result has the items of the operands.
static const char JOINS[] = " add mul ";

// These change their first operand, and keep the others in it; or the items of the others.
static const char STORES[] = " append insert setdefault _set_item ";
static const char EXTENSIONS[] = " add_ extend update ";
static const char REMOVALS[] = " clear Delete pop popitem remove reverse ";

// These update their running statistics unless one operand says not to.
static const char NORMS[] = " batch_norm cudnn_batch_norm instance_norm native_batch_norm "
                            "_batch_norm_impl_index _native_batch_norm_legit ";
enum { MEAN_OPERAND = 3, VARIANCE_OPERAND, TRAINING_OPERAND };

static Origins operand(const Arguments *arguments, int position) {
    return position < arguments->terms.count ? arguments->terms.items[position].origins
                                             : (Origins){0};
}

static Origins operands_from(Script *s, const Arguments *arguments, int first) {
    Origins all = {0};
    for (int i = first; i < arguments->terms.count; i++)
        all = origins_join(s, all, operand(arguments, i));
    return all;
}

static bool may_be_training(const Arguments *arguments) {
    if (arguments->terms.count <= TRAINING_OPERAND)
        return false;
    Term training = arguments->terms.items[TRAINING_OPERAND];
    return !term_is(training, TENON_KIND_BOOL) || training.known.scalar.truth;
}

// Gives the operands that are written beside the usual first one, with their items.
static Origins note_other_writes(Script *s, const char *kind, const Arguments *arguments) {
    int positional = arguments->terms.count - arguments->keywords.count;
    bool writes_items = starts_with(kind, "aten::_foreach_") && is_named_in_place(kind);
    Origins written = {0};
    for (int i = 0; i < arguments->terms.count; i++) {
        const char *keyword = i < positional ? NULL : arguments->keywords.items[i - positional];
        Origins origins = operand(arguments, i);
        if (origins.count &&
            ((writes_items && !i) || may_write_operand(s->module, kind, i, keyword)))
            written =
                origins_join(s, written, origins_join(s, origins, origins_inside(s, origins)));
    }
    bool surely_writes = !is_torch_operator(kind) || writes_items || has_keyword(arguments, "out");
    (written.count && surely_writes ? write_in_place : write_to)(s, written);
    return written;
}

// Gives the first operand if it is written, and the result may be it.
static Origins note_writes(Script *s, const char *name, const Arguments *arguments,
                           int result_count) {
    Origins first = operand(arguments, 0);
    bool adds = is_listed(STORES, name) || is_listed(EXTENSIONS, name);
    if (is_listed(STORES, name))
        store_in(s, first, operands_from(s, arguments, 1));
    if (is_listed(EXTENSIONS, name))
        store_in(s, first, origins_inside(s, operand(arguments, 1)));
    if (is_named_in_place(name))
        write_in_place(s, first);
    if (adds || is_listed(REMOVALS, name) || (!strcmp(name, "sort") && result_count < 2))
        change_values(s, first);
    if (is_listed(NORMS, name) && may_be_training(arguments)) {
        write_to(s, operand(arguments, MEAN_OPERAND));
        write_to(s, operand(arguments, VARIANCE_OPERAND));
    }
    return adds || is_named_in_place(name) ? first : (Origins){0};
}

// It also holds itself, which stands for the pairs that `items` gives. `dict` takes such pairs.
static Origins collection(Script *s, const char *name, const Arguments *arguments) {
    Origin *made = origin_for(s, arguments->site, 0, ORIGIN_CONTAINER, NULL);
    Origins only = origins_only(s, made);
    cell_add(s, &made->contents, only);
    cell_add(s, &made->contents, of_kind(s, operand(arguments, 0), ORIGIN_TENSOR));
    Origins items = origins_inside(s, operand(arguments, 0));
    cell_add(s, &made->contents, items);
    if (is_listed(" copy list sorted ", name))
        made->declared = sole_declaration(s, operand(arguments, 0));
    if (arguments->terms.count && is_listed(" copy keys list sorted values ", name))
        made->number_kinds = collected_number_kinds(s, name, arguments->terms.items[0]);
    if (!strcmp(name, "dict"))
        cell_add(s, &made->contents, origins_inside(s, items));
    return only;
}

// With one operand, it may only permute.
static bool is_einsum_view(const char *name, const Arguments *arguments) {
    const Term *equation = arguments->terms.items;
    return !strcmp(name, "einsum") && arguments->terms.count &&
           !(term_is(*equation, TENON_KIND_STRING) &&
             memchr(equation->known.string->text, ',',
                    (size_t)min_int((int64_t)equation->known.string->length, 256)));
}

// Of a result that is new. `joined` are the lists whose items it may have. While an Await is open,
// new results get an origin of their own, so that writing to them is allowed.
static Origins new_result(Script *s, Origins joined) {
    if (!s->open_awaits)
        return origins_join(s, joined, s->unnamed);
    Origin *made = origin_for(s, &s->awaits, s->awaits, ORIGIN_CONTAINER, NULL);
    made->awaits_before = s->awaits;
    made->number_kinds |= collected_number_kinds(s, "list", term_variable(NONE, joined));
    cell_add(s, &made->contents, origins_inside(s, joined));
    return origins_only(s, made);
}

Origins operator_flow(Script *s, const char *kind, const Arguments *arguments, int result_count) {
    const char *name = strrchr(kind, ':') + 1;
    Origins first = operand(arguments, 0);
    Origins result = note_other_writes(s, kind, arguments);
    if (!is_torch_operator(kind))
        return origins_join(s, result, s->unnamed);
    result = origins_join(s, result, note_writes(s, name, arguments, result_count));
    if (is_listed(VIEWS, name))
        result = origins_join(s, result, first);
    if (is_listed(LOOKUPS, name))
        result = origins_join(s, origins_inside(s, first), operand(arguments, 2));
    if (is_einsum_view(name, arguments))
        result = origins_inside(s, operand(arguments, 1));
    if (is_listed(COLLECTIONS, name))
        return origins_join(s, result, collection(s, name, arguments));
    Origins joined = is_listed(JOINS, name)
                         ? of_kind(s, operands_from(s, arguments, 0), ORIGIN_CONTAINER)
                         : (Origins){0};
    return origins_join(s, result, new_result(s, joined));
}
