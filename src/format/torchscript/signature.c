// The inputs of a TorchScript method: their types, as Graph text spells them, and their defaults.
#include "format/torchscript/script.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

typedef struct Speller {
    Script *s;
    Text text;
    Origins classes; // that the type mentions
} Speller;

static void spell(Speller *speller, const Tree *type);

static void write_word(Speller *speller, const char *word) {
    script_spend(speller->s, (int64_t)(strlen(word) / sizeof(Term)));
    text_print(&speller->text, "%s", word);
}

static void spell_named_tuple(Speller *speller, const Class *class) {
    write_word(speller, "NamedTuple(");
    EACH (const Declaration, field, class->attributes) {
        write_word(speller, field > class->attributes.items ? ", " : "");
        write_word(speller, field->name);
        write_word(speller, " : ");
        spell(speller, field->type);
    }
    write_word(speller, ")");
}

// The caller gives an Enum's value, or a list of an instance's fields.
static void spell_class(Speller *speller, const char *name) {
    Script *s = speller->s;
    const Class *class = find_class(s, name);
    if (class && class_has_base(class, "NamedTuple")) {
        spell_named_tuple(speller, class);
        return;
    }
    if (class)
        speller->classes =
            origins_join(s, speller->classes, origins_only(s, origin_for_class(s, class)));
    if (class && class_has_base(class, "Enum") && class->constants.count)
        name = kind_name(class->constants.items[0].value->literal.kind);
    write_word(speller, name);
}

static void spell_generic(Speller *speller, const Tree *type) {
    const Tree *generic = type->items.items[0];
    const Tree *first = type->items.items[1];
    if (generic->kind != TREE_NAME ||
        !is_listed(" List Optional Tuple Dict Union ", generic->name)) {
        write_word(speller, "Any");
        return;
    }
    write_word(speller, generic->name);
    write_word(speller, "(");
    int count = first->kind == TREE_TUPLE ? 0 : type->items.count; // `Tuple[()]` has no items
    for (int i = 1; i < count; i++) {
        write_word(speller, i > 1 ? ", " : "");
        spell(speller, type->items.items[i]);
    }
    write_word(speller, ")");
}

static void spell(Speller *speller, const Tree *type) {
    static const char SIMPLE[] =
        " Tensor bool int float number complex str Device NoneType Generator Stream ";
    script_descend(speller->s);
    if (!type)
        write_word(speller, "Tensor");
    else if (type->kind == TREE_GLOBAL)
        spell_class(speller, type->name);
    else if (type->kind == TREE_INDEX)
        spell_generic(speller, type);
    else if (type->kind == TREE_LITERAL)
        write_word(speller, "NoneType");
    else
        write_word(speller,
                   type->kind == TREE_NAME && is_listed(SIMPLE, type->name) ? type->name : "Any");
    script_ascend(speller->s);
}

const char *spell_type(Script *s, const Tree *type) {
    if (type->kind == TREE_NAME && is_listed(" list tuple dict ", type->name))
        return type->name;
    Speller speller = {s, .text.arena = s->arena};
    spell(&speller, type);
    if (!strcmp(text_string(&speller.text), "Any") && !tree_is_named(type, "Any"))
        script_refuse(s, "Tenon cannot test whether a value has this type");
    Scanner scanner =
        scanner_open(s->arena, speller.text.bytes, speller.text.length, s->module->name);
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

Terms declare_inputs(Script *s, const Function *function) {
    Terms inputs = {0};
    for (int i = 1; i < function->parameters.count; i++) {
        const Declaration *parameter = &function->parameters.items[i];
        Speller speller = {s, .text.arena = s->arena};
        spell(&speller, parameter->type);
        Datum value = parameter->value ? default_value(s, parameter->value) : (Datum){0};
        int variable = method_input(s->m, parameter->name, text_string(&speller.text),
                                    parameter->value ? &value : NULL);
        Origin *inside = origin_for(s, parameter, 0, ORIGIN_CONTAINER, NULL);
        inside->is_input = true;
        inside->declared = parameter->type;
        Origins origins = origins_join(s, origins_only(s, inside), speller.classes);
        cell_add(s, &inside->contents, origins);
        PUSH(s->arena, inputs, term_variable(variable, origins));
    }
    return inputs;
}
