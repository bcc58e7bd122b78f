// What a TorchScript archive holds: classes and functions by name, and pickled objects as terms.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

// ---- Code ----

// "__torch__.a.b.Name" is defined in code/__torch__/a/b.py.
static const Source *source_of(Script *s, const char *name) {
    const char *dot = strrchr(name, '.');
    if (!dot)
        return NULL;
    size_t length = (size_t)(dot - name);
    script_spend(s, (int64_t)(length / sizeof(Term)));
    int place = table_find(&s->source_places, name, length);
    if (place != NONE)
        return s->sources.items[place];
    char *folders = arena_string(s->arena, name, length);
    for (size_t i = 0; i < length; i++)
        if (folders[i] == '.')
            folders[i] = '/';
    const char *path = arena_print(s->arena, "code/%s.py", folders);
    const Source *source = NULL;
    if (archive_has(s->archive, path)) {
        Bytes text = archive_read(s->archive, path);
        script_spend(s, (int64_t)(text.length / sizeof(Term)));
        source = source_parse(s->arena, text.data, text.length,
                              arena_print(s->arena, "%s: %s", s->module->name, path), &s->trees);
        const char *package = arena_string(s->arena, name, length);
        for (int i = 0; i < source->classes.count; i++)
            source->classes.items[i]->package = package;
    }
    *table_place(s->arena, &s->source_places, name, length) = s->sources.count;
    PUSH(s->arena, s->sources, source);
    return source;
}

const Class *find_class(Script *s, const char *name) {
    const Source *source = source_of(s, name);
    return source ? source_class(source, strrchr(name, '.') + 1) : NULL;
}

Function *find_function(Script *s, const char *name) {
    const Source *source = source_of(s, name);
    return source ? class_method(&source->top, strrchr(name, '.') + 1) : NULL;
}

// ---- Pickled values ----

typedef struct Reader {
    Script *s;
    bool is_literal;
    bool is_in_embedding;
    Table places; // a Pickled's place in `terms`
    Terms terms;
} Reader;

static Term read_term(Reader *r, const Pickled *pickled);

static const char *name_within(Script *s, const char *outer, const char *name) {
    script_spend(s, 1 + (int64_t)(strlen(outer) / sizeof(Term)));
    return arena_print(s->arena, "%.800s%s%.200s", outer, *outer ? "." : "", name);
}

// Keeps the name of each object while that is read, for messages.
static Term read_named(Reader *r, const Pickled *pickled, const char *name) {
    const char *outer = r->s->reading;
    if (pickled->kind > TENON_KIND_TENSOR)
        r->s->reading = name_within(r->s, outer, name);
    Term term = read_term(r, pickled);
    r->s->reading = outer;
    return term;
}

// Saved tensors may share memory. An extra origin stands for that memory, and passes a write to one
// of them on to the others.
static Term read_tensor(Reader *r, const Pickled *pickled) {
    Script *s = r->s;
    Datum tensor = pickled->datum;
    Origin *origin = origin_create(s, ORIGIN_TENSOR, NULL);
    Origin *memory = origin_for(s, tensor_owner(tensor.tensor), 0, ORIGIN_TENSOR, NULL);
    origin->datum = memory->datum = tensor;
    origin->is_literal = r->is_literal;
    origin->requires_grad = pickled->requires_grad;
    s->has_parameters |= pickled->requires_grad;
    PUSH(s->arena, origin->written_too, memory);
    PUSH(s->arena, memory->written_too, origin);
    return term_saved(s, origin);
}

static Term saved_container(Script *s, Kind kind, Terms items) {
    Origin *origin = origin_create(s, ORIGIN_CONTAINER, NULL);
    origin->datum = datum_constant_sequence(s->arena, kind, items.count);
    origin->items = items;
    Origins contents = {0};
    for (int i = 0; i < items.count; i++) {
        Term item = items.items[i];
        origin->datum.list->items[i] = term_datum(s, item);
        EACH (const int, id, item.origins)
            PUSH(s->arena, contents, *id);
        if (item.kind == TERM_SAVED)
            PUSH(s->arena, item.saved->written_too, origin);
    }
    sort_distinct(&contents);
    origin->contents.origins = contents;
    return term_saved(s, origin);
}

Term saved_list(Script *s, Terms items) {
    return saved_container(s, TENON_KIND_LIST, items);
}

static Term read_container(Reader *r, const Pickled *pickled) {
    Terms items = {0};
    EACH (const Pickled *const, saved, pickled->items) {
        Term item = read_term(r, *saved);
        PUSH(r->s->arena, items, item);
    }
    return saved_container(r->s, pickled->kind, items);
}

static Term read_quantised(Reader *r, const Pickled *pickled) {
    Term codes = read_tensor(r, pickled->items.items[0]);
    return quantised_tensor(r->s, pickled->quantised_dtype, codes,
                            read_term(r, pickled->items.items[1]), r->is_in_embedding);
}

static Term read_packed(Reader *r, const Pickled *pickled) {
    r->is_in_embedding = strstr(pickled->class_name, ".Embedding");
    Term state = read_term(r, pickled->state);
    r->is_in_embedding = false;
    const char *mobile = after_prefix(pickled->class_name, CPP_CLASSES "xnnpack.");
    return mobile ? mobile_layer(r->s, mobile, state)
                  : packed_object(r->s, pickled->class_name, state);
}

static const Class *class_of(Script *s, const char *name) {
    const Class *class = find_class(s, name);
    if (!class)
        fail(TENON_ERROR_SYNTAX,
             "%s: the code of the class %.200s is missing; the file is damaged, so save it again",
             s->module->name, name);
    return class;
}

static void read_attributes(Reader *r, Origin *object, const Pickled *state) {
    if (!state || state->kind != TENON_KIND_DICT)
        fail(TENON_ERROR_SYNTAX,
             "%s: an object of the class %s has no attributes, and no __setstate__; the file is "
             "damaged, so save it again",
             r->s->module->name, object->class->name);
    for (int i = 0; i + 1 < state->items.count; i += 2) {
        const Datum *name = &state->items.items[i]->datum;
        if (name->kind != TENON_KIND_STRING)
            continue;
        script_spend(r->s, 1 + (int64_t)(name->string->length / sizeof(Term)));
        int place = class_attribute(object->class, name->string->text);
        if (place == NONE)
            continue;
        object->fields[place].saved = read_named(r, state->items.items[i + 1], name->string->text);
        if (object->class->attributes.items[place].type)
            declare_type(r->s, object->fields[place].saved,
                         object->class->attributes.items[place].type);
    }
}

// Runs __setstate__ now. If it only assigns what was saved, it makes no node, and its work is done.
// Otherwise it must also run in each instance's first call.
static void restore(Script *s, Term object, Term state) {
    s->m = method_begin(s->module, "__setstate__");
    s->restoring = object.saved;
    member_call(s, object, "__setstate__", (Arguments){.terms = TERMS(state)});
    s->restoring = NULL;
    if (s->m->graph->body.nodes.count)
        PUSH(s->arena, s->restorations, (Restoration){object, state});
}

Field *training_flag(const Origin *object) {
    int place = class_attribute(object->class, "training");
    Field *field =
        place != NONE && class_has_base(object->class, "Module") ? &object->fields[place] : NULL;
    return field && term_is(field->saved, TENON_KIND_BOOL) && field->saved.known.scalar.truth
               ? field
               : NULL;
}

static Term read_object(Reader *r, const Pickled *pickled) {
    Script *s = r->s;
    const Class *class = class_of(s, pickled->class_name);
    const Pickled *state = pickled->state;
    if (class_has_base(class, "Enum") && state && state->kind < TENON_KIND_TENSOR)
        return (Term){TERM_KNOWN, origins_only(s, origin_for_class(s, class)),
                      .known = state->datum};
    Origin *object = origin_create(s, ORIGIN_OBJECT, class);
    object->datum = datum_constant_sequence(s->arena, TENON_KIND_TUPLE, 1);
    object->datum.list->items[0] = term_int(object->id).known;
    if (state && class_method(class, "__setstate__"))
        restore(s, term_saved(s, object), read_term(r, state));
    else
        read_attributes(r, object, state);
    Field *flag = training_flag(object);
    if (flag && s->module->wants_eval)
        flag->saved = term_bool(false);
    return term_saved(s, object);
}

static Term read_new_term(Reader *r, const Pickled *pickled) {
    if (pickled->kind == TENON_KIND_TENSOR)
        return read_tensor(r, pickled);
    if (kind_has_items(pickled->kind))
        return read_container(r, pickled);
    if (pickled->quantised_dtype)
        return read_quantised(r, pickled);
    bool is_packed = starts_with(pickled->class_name, CPP_CLASSES);
    return is_packed ? read_packed(r, pickled) : read_object(r, pickled);
}

static Term read_term(Reader *r, const Pickled *pickled) {
    if (pickled->kind < TENON_KIND_TENSOR)
        return term_known(pickled->datum);
    uintptr_t address = (uintptr_t)pickled;
    int place = table_find(&r->places, &address, sizeof address);
    if (place != NONE && r->terms.items)
        return r->terms.items[place];
    Term term = read_new_term(r, pickled);
    *table_place(r->s->arena, &r->places, &address, sizeof address) = r->terms.count;
    PUSH(r->s->arena, r->terms, term);
    return term;
}

// ---- Names ----

Names listed_names(Script *s, const Class *class, const char *list) {
    const Tree *listed = class_constant(class, list);
    Names names = {0};
    if (!listed)
        return names;
    EACH (const Tree *const, item, listed->items) {
        const char *name = tenon_value_string(&(*item)->literal);
        script_spend(s, 1 + (int64_t)(name ? strlen(name) / sizeof(Term) : 0));
        if (name)
            PUSH(s->arena, names, name);
    }
    return names;
}

static void list_weights(Script *s, const Origin *module, const char *list) {
    Names names = listed_names(s, module->class, list);
    EACH (const char *, name, names) {
        int place = class_attribute(module->class, *name);
        Term weight = place == NONE ? (Term){0} : module->fields[place].saved;
        if (saved_tensor(weight))
            PUSH(s->arena, s->module->weights,
                 (Weight){name_within(s, module->name, *name), weight.saved->datum});
    }
}

// What is reached by several paths is named after the first.
static void give_name(Script *s, Term term, const char *outer, const char *name) {
    if (term.kind != TERM_SAVED || term.saved->name)
        return;
    Origin *origin = term.saved;
    origin->name = name_within(s, outer, name);
    script_descend(s);
    if (origin->kind == ORIGIN_TENSOR && !saved_tensor(term))
        list_quantised_weights(s, origin->name, origin->datum);
    if (origin->kind == ORIGIN_OBJECT) {
        list_weights(s, origin, "__parameters__");
        list_weights(s, origin, "__buffers__");
        for (int i = 0; i < origin->class->attributes.count; i++)
            give_name(s, origin->fields[i].saved, origin->name,
                      origin->class->attributes.items[i].name);
    }
    for (int i = 0; i < origin->items.count; i++)
        if (origin->items.items[i].kind == TERM_SAVED)
            give_name(s, origin->items.items[i], origin->name, arena_print(s->arena, "%d", i));
    script_ascend(s);
}

// torch.jit.freeze moves the weights into the constants, where they have numbers in place of names.
void read_constants(Script *s) {
    Reader r = {s, .is_literal = true};
    const Pickled *all = pickle_read(s->module, s->archive, "constants");
    for (int i = 0; i < all->items.count; i++) {
        script_spend(s, 1);
        const char *name = arena_print(s->arena, "c%d", i);
        s->reading = "CONSTANTS";
        Term constant = read_named(&r, all->items.items[i], name);
        PUSH(s->arena, s->constants, constant);
        give_name(s, constant, "CONSTANTS", name);
        if (saved_tensor(constant) && layout_count(&saved_tensor(constant)->layout) > 1)
            PUSH(s->arena, s->module->weights,
                 (Weight){constant.saved->name, constant.saved->datum});
    }
}

Term read_module(Script *s) {
    Reader r = {.s = s};
    s->reading = "";
    Term module = read_term(&r, pickle_read(s->module, s->archive, "data"));
    if (!term_is_saved(module, ORIGIN_OBJECT))
        fail(TENON_ERROR_SYNTAX, "%s: data.pkl holds no module; save one with torch.jit.save",
             s->module->name);
    give_name(s, module, "", "");
    s->module->is_training =
        training_flag(module.saved) && !archive_has(s->archive, "traced_inputs.pkl");
    return module;
}

// ---- Examples ----

// These tensors have no data, so they must not become terms, which code can read.
static Datum outline_of(Script *s, const Pickled *pickled) {
    script_spend(s, 1 + pickled->items.count);
    if (pickled->kind == TENON_KIND_OPAQUE)
        script_refuse(s, "an object has no outline");
    if (!kind_has_items(pickled->kind))
        return pickled->datum;
    Datum outline = datum_constant_sequence(s->arena, pickled->kind, pickled->items.count);
    for (int i = 0; i < pickled->items.count; i++)
        outline.list->items[i] = outline_of(s, pickled->items.items[i]);
    return outline;
}

// The pickle is a dict from a method's name to a list of its inputs.
static void read_outlines(void *context) {
    Script *s = context;
    Datum all = outline_of(s, pickle_read(s->module, s->archive, "traced_inputs"));
    if (all.kind != TENON_KIND_DICT)
        return;
    for (int i = 0; i + 1 < all.list->count; i += 2) {
        const char *name = tenon_value_string(&all.list->items[i]);
        const Datum *inputs = &all.list->items[i + 1];
        script_spend(s, s->module->methods.count);
        EACH (Method *, place, s->module->methods) {
            Method *method = *place;
            if (!name || strcmp(name, method->name) != 0 || !kind_is_sequence(inputs->kind) ||
                inputs->list->count != method->defaults.count)
                continue;
            for (int input = method->outlines.count; input < inputs->list->count; input++)
                PUSH(s->arena, method->outlines, &inputs->list->items[input]);
        }
    }
}

// The model runs without them, so an input that Tenon cannot read is no error.
void read_traced_inputs(Script *s) {
    Status status =
        archive_has(s->archive, "traced_inputs.pkl") ? attempt(read_outlines, s) : TENON_OK;
    if (status == TENON_ERROR_MEMORY)
        must(status);
}
