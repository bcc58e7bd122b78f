// The attributes and methods of modules, of instances of script classes, and of Enums. An object's
// origins say what it may be. If that is one thing, nothing is left to decide at run time.
#include "format/torchscript/script.h"

#include <string.h>

typedef enum AccessKind { ACCESS_GET, ACCESS_SET, ACCESS_CALL } AccessKind;

typedef struct Access {
    AccessKind kind;
    Term object;
    const char *name;
    Term value;
    Arguments arguments;
} Access;

// ---- Enums ----

Term enum_member(Script *s, const Class *class, const char *name) {
    const Tree *value = class_constant(class, name);
    if (!value || value->kind != TREE_LITERAL)
        script_refuse(s, "%s has no member '%s'", class->name, name);
    return (Term){TERM_KNOWN, origins_only(s, origin_for_class(s, class)), .known = value->literal};
}

static Term enum_name(Script *s, const Class *class, Term member) {
    Terms names = {0};
    EACH (const Declaration, constant, class->constants) {
        Term value = enum_member(s, class, constant->name);
        Term name = term_string(s, constant->name);
        PUSH(s->arena, names, value);
        PUSH(s->arena, names, name);
    }
    return emit_item(s, emit_container(s, "prim::DictConstruct", names, class->name), member);
}

// ---- An object whose origin is known ----

static Term get_from(Script *s, Origin *origin, const Access *access) {
    const Class *class = origin->class;
    if (origin->kind == ORIGIN_ENUM)
        return strcmp(access->name, "name") ? access->object : enum_name(s, class, access->object);
    int place = class_attribute(class, access->name);
    if (place == NONE)
        return evaluate(s, class_constant(class, access->name));
    Field *field = &origin->fields[place];
    s->module->is_training |= field == training_flag(origin);
    if (origin->kind == ORIGIN_OBJECT && !field->is_assigned)
        return field->saved;
    Origins origins = origins_join(s, field->saved.origins, cell_read(s, &field->contents));
    if (origin->kind == ORIGIN_OBJECT)
        return emit_state_read(s, &field->slot, field->saved, origins);
    return emit_value(s, "aten::__getitem__", TERMS(access->object, term_int(place)), origins);
}

static void set_in(Script *s, Origin *origin, const Access *access) {
    int place = class_attribute(origin->class, access->name);
    Field *field = &origin->fields[place];
    if (origin == s->restoring && term_is_static(access->value) && !s->m->graph->body.nodes.count) {
        field->saved = access->value;
        return;
    }
    check_change(s);
    cell_add(s, &field->contents, access->value.origins);
    if (origin->kind == ORIGIN_INSTANCE) {
        emit(s, "aten::_set_item", TERMS(access->object, term_int(place), access->value), 1);
        return;
    }
    learn(s, &field->is_assigned);
    emit_state_write(s, &field->slot, field->saved, access->value);
}

static Term call_on(Script *s, Origin *origin, const Access *access) {
    Term self = origin->kind == ORIGIN_OBJECT ? term_saved(s, origin) : access->object;
    self.origins = origins_only(s, origin);
    Arguments arguments = access->arguments;
    arguments.terms = (Terms){0};
    PUSH(s->arena, arguments.terms, self);
    EACH (const Term, argument, access->arguments.terms)
        PUSH(s->arena, arguments.terms, *argument);
    return call_function(s, class_method(origin->class, access->name), arguments);
}

static Term access_one(Script *s, Origin *origin, const Access *access) {
    if (access->kind == ACCESS_SET) {
        set_in(s, origin, access);
        return term_none();
    }
    return access->kind == ACCESS_GET ? get_from(s, origin, access) : call_on(s, origin, access);
}

// ---- An object that is chosen at run time ----

static bool allows(const Origin *origin, const Access *access) {
    const char *name = access->name;
    if (origin->kind == ORIGIN_ENUM)
        return access->kind == ACCESS_GET && (!strcmp(name, "name") || !strcmp(name, "value"));
    if (!origin->class)
        return false;
    if (access->kind == ACCESS_CALL)
        return class_method(origin->class, name);
    return class_attribute(origin->class, name) != NONE ||
           (access->kind == ACCESS_GET && class_constant(origin->class, name));
}

// A binary search, so that blocks stay shallow however many modules a list has.
static Term access_by_id(Script *s, const int *ids, int count, Term id, const Access *access) {
    if (count == 1)
        return access_one(s, s->origins.items[*ids], access);
    int half = count / 2;
    Term is_low = COMPUTE(s, "aten::lt", id, term_int(ids[half]));
    Branches *branches = branches_open(s, is_low);
    Term low = access_by_id(s, ids, half, id, access);
    branches_enter(s, branches, 1);
    Term high = access_by_id(s, ids + half, count - half, id, access);
    return branches_finish(s, branches, low, high);
}

// If none of the object's origins has the member, the node raises, but loading goes on: the code
// may be dead, or the next pass may find another origin.
static Term access_any(Script *s, Access access) {
    IntArray ids = {0};
    script_spend(s, access.object.origins.count);
    EACH (const int, id, access.object.origins)
        if (allows(s->origins.items[*id], &access))
            PUSH(s->arena, ids, *id);
    if (!ids.count) {
        emit_raise(s, arena_print(s->arena, "the object has no attribute '%s'", access.name));
        return (Term){.kind = TERM_UNUSED};
    }
    if (ids.count == 1)
        return access_one(s, s->origins.items[ids.items[0]], &access);
    EACH (const int, id, ids) {
        Origin *origin = s->origins.items[*id];
        if (origin->kind == ORIGIN_ENUM)
            script_refuse(s,
                          "cannot tell which Enum's %s this is; keep members of different Enums "
                          "in different containers",
                          access.name);
        if (origin->kind == ORIGIN_INSTANCE)
            learn(s, &origin->has_tag);
    }
    return access_by_id(s, ids.items, ids.count, emit_item(s, access.object, term_int(-1)),
                        &access);
}

Term member_get(Script *s, Term object, const char *name) {
    return access_any(s, (Access){ACCESS_GET, object, .name = name});
}

void member_set(Script *s, Term object, const char *name, Term value) {
    access_any(s, (Access){ACCESS_SET, object, name, .value = value});
}

Term member_call(Script *s, Term object, const char *name, Arguments arguments) {
    return access_any(s, (Access){ACCESS_CALL, object, name, .arguments = arguments});
}

// ---- Making and choosing objects ----

Term instance_create(Script *s, const Class *class) {
    Origin *origin = origin_for_class(s, class);
    Terms fields = {0};
    for (int i = 0; i < class->attributes.count; i++)
        PUSH(s->arena, fields, term_none());
    if (origin->has_tag)
        PUSH(s->arena, fields, term_int(origin->id));
    return emit_value(s, "prim::ListConstruct", fields, origins_only(s, origin));
}

// A ModuleList's modules are the attributes "0", "1" and so on, and a ModuleDict's have their keys.
Term submodule_at(Script *s, Origin *container, Term key, const Tree *site) {
    const Class *class = container->class;
    bool is_list = class_attribute(class, "0") != NONE && !strstr(class->name, "Dict");
    Terms items = {0};
    script_spend(s, class->attributes.count);
    for (int i = 0; i < class->attributes.count; i++) {
        Term module = container->fields[i].saved;
        if (!term_is_saved(module, ORIGIN_OBJECT))
            continue;
        if (!is_list)
            PUSH(s->arena, items, term_string(s, class->attributes.items[i].name));
        PUSH(s->arena, items, module);
    }
    return emit_item(s,
                     is_list ? term_tuple(s, items, site)
                             : emit_container(s, "prim::DictConstruct", items, site),
                     key);
}
