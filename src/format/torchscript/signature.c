// The signature of a TorchScript method: its types, as Graph text spells them, and its defaults.
#include "format/torchscript/script.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

// `classes` gains the origins of the classes that the type mentions.
static const char *spell(Script *s, const Tree *type, Origins *classes);

// The caller gives an Enum's value, or a list of an instance's fields.
static const char *spell_class(Script *s, const char *name, Origins *classes) {
    const Class *class = find_class(s, name);
    if (!class)
        return name;
    if (class_has_base(class, "NamedTuple")) {
        Text fields = {.arena = s->arena};
        EACH (const Declaration, field, class->attributes) {
            script_spend(s, (int64_t)(strlen(field->name) / sizeof(Term)));
            text_print(&fields, "%s%s : %s", fields.length ? ", " : "", field->name,
                       spell(s, field->type, classes));
        }
        return arena_print(s->arena, "NamedTuple(%s)", text_string(&fields));
    }
    *classes = origins_join(s, *classes, origins_only(s, origin_for_class(s, class)));
    bool has_members = class_has_base(class, "Enum") && class->constants.count;
    return has_members ? kind_name(class->constants.items[0].value->literal.kind) : name;
}

static const char *spell_generic(Script *s, const Tree *type, Origins *classes) {
    const Tree *generic = type->items.items[0];
    if (generic->kind != TREE_NAME || !is_listed(" List Optional Tuple Dict Union ", generic->name))
        return "Any";
    Text items = {.arena = s->arena};
    if (type->items.items[1]->kind != TREE_TUPLE) // `Tuple[()]` has no items
        for (int i = 1; i < type->items.count; i++)
            text_print(&items, "%s%s", i > 1 ? ", " : "", spell(s, type->items.items[i], classes));
    return arena_print(s->arena, "%s(%s)", generic->name, text_string(&items));
}

static const char *spell(Script *s, const Tree *type, Origins *classes) {
    static const char SIMPLE[] =
        " Tensor bool int float number complex str Device NoneType Generator Stream ";
    const char *text = "Any";
    script_descend(s);
    if (!type)
        text = "Tensor";
    else if (type->kind == TREE_GLOBAL)
        text = spell_class(s, type->name, classes);
    else if (type->kind == TREE_INDEX)
        text = spell_generic(s, type, classes);
    else if (type->kind == TREE_LITERAL)
        text = "NoneType";
    else if (type->kind == TREE_NAME && is_listed(SIMPLE, type->name))
        text = type->name;
    script_ascend(s);
    script_spend(s, (int64_t)(strlen(text) / sizeof(Term)));
    return text;
}

const char *spell_type(Script *s, const Tree *type) {
    if (type->kind == TREE_NAME && is_listed(" list tuple dict ", type->name))
        return type->name;
    const char *text = spell(s, type, &(Origins){0});
    if (!strcmp(text, "Any") && !tree_is_named(type, "Any"))
        script_refuse(s, "Tenon cannot test whether a value has this type");
    Scanner scanner = scanner_open(s->arena, text, strlen(text), s->module->name);
    return parse_type(&scanner)->text;
}

static Datum default_value(Script *s, const Tree *tree) {
    if (tree->kind == TREE_CALL && tree_is_named(tree->items.items[0], "annotate"))
        tree = tree->items.items[tree->items.count - 1];
    if (tree->kind != TREE_LIST && tree->kind != TREE_TUPLE && tree->kind != TREE_DICT)
        return term_datum(s, evaluate(s, tree));
    static const Kind KINDS[] = {[TREE_LIST] = TENON_KIND_LIST,
                                 [TREE_TUPLE] = TENON_KIND_TUPLE,
                                 [TREE_DICT] = TENON_KIND_DICT};
    script_spend(s, 1 + tree->items.count);
    Datum container = datum_constant_sequence(s->arena, KINDS[tree->kind], tree->items.count);
    for (int i = 0; i < tree->items.count; i++)
        container.list->items[i] = default_value(s, tree->items.items[i]);
    return container;
}

void declare_result(Script *s, const Function *function) {
    const char *text =
        function->result_type ? spell(s, function->result_type, &(Origins){0}) : "Any";
    Scanner scanner = scanner_open(s->arena, text, strlen(text), s->module->name);
    s->m->method->result_type = parse_type(&scanner);
}

Terms declare_inputs(Script *s, const Function *function) {
    Terms inputs = {0};
    for (int i = 1; i < function->parameters.count; i++) {
        const Declaration *parameter = &function->parameters.items[i];
        Origins classes = {0};
        const char *type = spell(s, parameter->type, &classes);
        Datum value = parameter->value ? default_value(s, parameter->value) : (Datum){0};
        int variable = method_input(s->m, parameter->name, type, parameter->value ? &value : NULL);
        Origin *inside = origin_for(s, parameter, 0, ORIGIN_CONTAINER, NULL);
        inside->is_input = true;
        inside->declared = parameter->type;
        Origins origins = origins_join(s, origins_only(s, inside), classes);
        cell_add(s, &inside->contents, origins);
        PUSH(s->arena, inputs, term_variable(variable, origins));
    }
    return inputs;
}
