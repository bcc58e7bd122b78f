// The graph of a .pt2 file takes and gives only leaves. Two trees, in PyTorch's `pytree` form, say
// which containers hold them; nodes at the start and at the end of the method do the rest.
#include "format/pt2/pt2.h"

#include "graph/names.h"

#include <string.h>

typedef struct Tree {
    Kind kind; // a list, a tuple or a dict; None for a leaf
    ARRAY(struct Tree) items;
    const json_t *keys;   // of a dict, or the fields of a namedtuple
    const json_t *absent; // the fields of a dataclass that were None, and so are not items
    Input leaf;
    Kind number;             // of a result that is a computed one
    const char *placeholder; // the graph's name for a leaf; or NULL
} Tree;

// ---- Reading a tree ----

static bool are_keys(const json_t *keys, int count) {
    EACH_JSON (key, keys)
        if (!json_is_string(key) && !json_is_number(key) && !json_is_boolean(key))
            return false;
    return json_is_array(keys) && json_array_size(keys) == (size_t)count;
}

// A container's context is mostly JSON within a string: a list of keys; or for a dataclass two
// lists of fields. A class that Tenon does not know is a dict if it has keys, and else a tuple.
static void read_context(Reader *r, Tree *tree, const char *type, const json_t *context) {
    const char *text = json_string_value(context);
    tree->kind = strcmp(type, "builtins.list") ? TENON_KIND_TUPLE : TENON_KIND_LIST;
    if (!strcmp(type, "collections.namedtuple")) {
        const json_t *classes = json_object_get(pt2_object(r, r->program, "graph_module"),
                                                "treespec_namedtuple_fields");
        const json_t *fields =
            json_object_get(json_object_get(classes, text ? text : ""), "field_names");
        bool fits = json_array_size(fields) == (size_t)tree->items.count;
        tree->keys = fits && are_keys(fields, tree->items.count) ? fields : NULL;
        return;
    }
    const json_t *keys = text ? pt2_parse(r, (Bytes){text, strlen(text)}, NULL) : context;
    if (json_is_object(keys))
        keys = json_object_get(keys, "dict_context");
    const json_t *absent = json_array_get(keys, 1);
    if (json_array_size(keys) == 2 && are_keys(json_array_get(keys, 0), tree->items.count) &&
        are_keys(absent, (int)json_array_size(absent))) {
        keys = json_array_get(keys, 0);
        tree->absent = absent;
    }
    if (are_keys(keys, tree->items.count)) {
        tree->kind = TENON_KIND_DICT;
        tree->keys = keys;
    } else if (!strcmp(type, "builtins.dict") || !strcmp(type, "collections.OrderedDict")) {
        pt2_refuse(r, "a dict among the arguments or results has a key that is neither a string "
                      "nor a number; export the model with such keys");
    }
}

static Tree read_tree(Reader *r, const json_t *spec, int depth, int *count) {
    Tree tree = {0};
    if (depth > PT2_MAX_DEPTH || ++*count > PT2_MAX_ITEMS)
        pt2_refuse(r,
                   "the arguments or the results are beyond the limits of %d items and %d levels "
                   "of containers; export the model with fewer",
                   PT2_MAX_ITEMS, PT2_MAX_DEPTH);
    if (json_is_null(json_object_get(spec, "type")))
        return tree;
    EACH_JSON (item, pt2_array(r, spec, "children_spec"))
        PUSH(r->arena, tree.items, read_tree(r, item, depth + 1, count));
    read_context(r, &tree, pt2_string(r, spec, "type"), json_object_get(spec, "context"));
    return tree;
}

static int count_leaves(const Tree *tree) {
    int count = !tree->kind;
    EACH (const Tree, item, tree->items)
        count += count_leaves(item);
    return count;
}

// The text is `[version, tree]`.
static Tree read_spec(Reader *r, const json_t *signature, const char *field, int leaves) {
    const char *text = pt2_string(r, signature, field);
    const json_t *spec = pt2_parse(r, (Bytes){text, strlen(text)}, field);
    int count = 0;
    Tree tree = read_tree(r, pt2_expect(r, json_array_get(spec, 1), JSON_OBJECT, field), 0, &count);
    if (count_leaves(&tree) != leaves)
        pt2_malformed(r, "%s has %d leaves, but the graph has %d", field, count_leaves(&tree),
                      leaves);
    return tree;
}

static Datum key_value(const Reader *r, const json_t *key) {
    static const char *const TAGS[JSON_NULL + 1] = {
        [JSON_STRING] = "as_string", [JSON_INTEGER] = "as_int", [JSON_REAL] = "as_float"};
    const char *tag = TAGS[json_typeof(key)] ? TAGS[json_typeof(key)] : "as_bool";
    Datum value;
    pt2_constant(r, (Choice){tag, key}, &value);
    return value;
}

// ---- The types and defaults of arguments ----

static Input read_leaf(Reader *r, const json_t *input_spec) {
    Choice spec = pt2_choice(r, input_spec);
    bool is_baked = choice_is(spec, "constant_input");
    Choice argument = pt2_choice(r, pt2_object(r, spec.value, is_baked ? "value" : "arg"));
    if (choice_is(argument, "as_tensor"))
        return (Input){.meta = pt2_object(r, pt2_object(r, r->graph, "tensor_values"),
                                          pt2_string(r, argument.value, "name"))};
    if (choice_is(argument, "as_sym_int"))
        return (Input){.symint = pt2_object(r, pt2_object(r, r->graph, "sym_int_values"),
                                            pt2_string(r, argument.value, "as_name"))};
    Datum *value = NEW(r->arena, Datum, 1);
    if (!pt2_constant(r, argument, value))
        pt2_refuse(r,
                   "an input is of the kind '%.40s', which Tenon does not read; export the model "
                   "with tensors, numbers and strings as its inputs",
                   argument.tag);
    return (Input){.baked = value};
}

static const char *placeholder_of(const Reader *r, const json_t *input_spec) {
    const json_t *spec = pt2_choice(r, input_spec).value;
    const json_t *tensor = json_object_get(json_object_get(spec, "arg"), "as_tensor");
    return json_string_value(json_object_get(tensor ? tensor : spec, "name"));
}

// Gives each leaf its description, and returns the specs that are left.
static const json_t *const *describe_leaves(Reader *r, Tree *tree, const json_t *const *specs) {
    if (!tree->kind) {
        tree->placeholder = placeholder_of(r, *specs);
        tree->leaf = read_leaf(r, *specs++);
    }
    EACH (Tree, item, tree->items)
        specs = describe_leaves(r, item, specs);
    return specs;
}

// What a SymInt was in the example; NULL if the file does not say.
static const json_t *example_of(const json_t *symint) {
    const json_t *hint = json_object_get(json_object_get(symint, "as_expr"), "hint");
    const json_t *example = json_object_get(hint ? hint : symint, "as_int");
    return json_is_integer(example) ? example : NULL;
}

// The example's dtype and sizes, with no data. A size that is not known is negative.
static TensorObject outline_tensor(const Reader *r, const json_t *meta, const char *label) {
    const json_t *sizes = pt2_array(r, meta, "sizes");
    if (json_array_size(sizes) > MAX_RANK)
        pt2_refuse(r, "%s has %zu dimensions, and Tenon's limit is %d; export it with fewer", label,
                   json_array_size(sizes), MAX_RANK);
    TensorObject tensor = {{.references = IMMORTAL}, .dtype = pt2_tensor_dtype(r, meta, label)};
    EACH_JSON (size, sizes)
        tensor.layout.sizes[tensor.layout.rank++] =
            example_of(size) ? json_integer_value(example_of(size)) : NONE;
    return tensor;
}

static const char *spell_type(Reader *r, const Tree *tree, const char *label);

static const char *spell_dict_type(Reader *r, const Tree *tree, const char *label) {
    const char *keys = NULL;
    const char *values = NULL;
    EACH_JSON (key, tree->keys) {
        const char *key_type = kind_name(key_value(r, key).kind);
        const char *type = spell_type(r, &tree->items.items[key_index], label);
        keys = !keys || !strcmp(keys, key_type) ? key_type : "Any";
        values = !values || !strcmp(values, type) ? type : "Any";
    }
    return arena_print(r->arena, "Dict(%s, %s)", keys ? keys : "str", values ? values : "Any");
}

// A list is spelled as a tuple, which says how long it is. A None is spelled Any, so that another
// value reaches the check that explains why it is refused.
static const char *spell_type(Reader *r, const Tree *tree, const char *label) {
    Text text = {.arena = r->arena};
    if (tree->kind == TENON_KIND_DICT)
        return spell_dict_type(r, tree, label);
    if (tree->leaf.symint)
        return "int";
    if (tree->leaf.baked)
        return tree->leaf.baked->kind ? kind_name(tree->leaf.baked->kind) : "Any";
    if (tree->leaf.meta) {
        TensorObject tensor = outline_tensor(r, tree->leaf.meta, label);
        return spell_tensor_type(r->arena, tensor.dtype, &tensor.layout);
    }
    EACH (const Tree, item, tree->items)
        text_print(&text, "%s%s", text.length ? ", " : "", spell_type(r, item, label));
    return arena_print(r->arena, "(%s)", text_string(&text));
}

static bool outline_leaf(const Reader *r, const Input *leaf, Datum *value) {
    if (leaf->baked) {
        *value = *leaf->baked;
        return true;
    }
    if (leaf->symint) {
        *value =
            (Datum){TENON_KIND_INT, .scalar.i64 = json_integer_value(example_of(leaf->symint))};
        return example_of(leaf->symint);
    }
    TensorObject tensor = outline_tensor(r, leaf->meta, "an input");
    if (!layout_is_possible(tensor.layout.rank, tensor.layout.sizes, NULL))
        return false;
    *value =
        tensor_outline(r->module->arena, tensor.dtype, tensor.layout.rank, tensor.layout.sizes);
    return true;
}

static bool is_all_baked(const Tree *tree) {
    EACH (const Tree, item, tree->items)
        if (!is_all_baked(item))
            return false;
    return tree->kind || tree->leaf.baked;
}

// Makes the example that the model was exported with, without its tensors' data. False if the file
// lacks part of it.
static bool outline(const Reader *r, const Tree *tree, Datum *value) {
    if (!tree->kind)
        return outline_leaf(r, &tree->leaf, value);
    int width = tree->kind == TENON_KIND_DICT ? 2 : 1;
    *value = datum_constant_sequence(r->module->arena, tree->kind, tree->items.count * width);
    Datum *place = value->list->items;
    for (int i = 0; i < tree->items.count; i++) {
        if (tree->kind == TENON_KIND_DICT)
            *place++ = key_value(r, json_array_get(tree->keys, (size_t)i));
        if (!outline(r, &tree->items.items[i], place++))
            return false;
    }
    return true;
}

// ---- Ports ----

static void describe_tree(Reader *r, Port *port, const Tree *tree) {
    if (!tree->kind) {
        pt2_describe_leaf(r, port, &tree->leaf, tree->number);
        return;
    }
    port->kind = tree->kind;
    port->type = kind_name(tree->kind);
    for (int i = 0; i < tree->items.count; i++) {
        Datum key = tree->keys ? key_value(r, json_array_get(tree->keys, (size_t)i)) : (Datum){0};
        describe_tree(r, port_add_item(r->module->arena, port, key), &tree->items.items[i]);
    }
}

// ---- Unpacking arguments ----

static const char *path_of(const Reader *r, int container, const char *key) {
    return arena_print(r->arena, "%d/%.400s", container, key);
}

int pt2_find_item(Reader *r, int container, const char *key) {
    return name_find(&r->paths, path_of(r, container, key));
}

// The input that is added next will have this path.
static void add_path(Reader *r, int container, const char *key) {
    *name_place(r->arena, &r->paths, path_of(r, container, key)) = r->inputs.count;
}

static const char *key_text(const Reader *r, const json_t *key) {
    return json_is_string(key) ? json_string_value(key)
                               : arena_print(r->arena, "%.17g", json_number_value(key));
}

// A caller may give a dataclass's fields that were None in the example, or leave them out. This
// requires those that are given to be None, and gives a variable that counts them.
static int check_absent(Reader *r, const Tree *tree, int variable) {
    int none = method_none(r->m);
    int present = method_int(r->m, 0);
    EACH_JSON (field, tree->absent) {
        int key = method_constant(r->m, key_value(r, field), NULL);
        pt2_require(r, APPLY(r, "aten::__is__", APPLY(r, "aten::get", variable, key), none),
                    "its field {} is not None, but the export has None baked in; leave it out, or "
                    "export the model again with an example of it",
                    VARIABLES(key));
        int is_there = APPLY(r, "aten::Int", APPLY(r, "aten::__contains__", variable, key));
        present = APPLY(r, "aten::add", present, is_there);
    }
    return present;
}

// The type of an argument itself is checked as a call begins, but not what it holds.
static void check_kind(Reader *r, const Tree *tree, int variable) {
    bool is_dict = tree->kind == TENON_KIND_DICT;
    const char *sequence = is_dict ? "dict" : "list, tuple";
    Node *test = method_node(r->m, "prim::isinstance", VARIABLES(variable), 1);
    node_add_attribute(r->m->graph, test, "types",
                       arena_print(r->module->arena, "[%s]", tree->kind ? sequence : "Tensor"));
    pt2_require(r, test->outputs.items[0],
                arena_print(r->arena, "it is not a %s, as it was in the export's example",
                            kind_name(tree->kind ? tree->kind : TENON_KIND_TENSOR)),
                (IntArray){0});
}

static void check_length(Reader *r, const Tree *tree, int variable) {
    int length = APPLY(r, "aten::len", variable);
    int allowed = method_int(r->m, tree->items.count);
    if (json_array_size(tree->absent))
        length = APPLY(r, "aten::sub", length, check_absent(r, tree, variable));
    pt2_require(r, APPLY(r, "aten::eq", length, allowed),
                "it has {} items, but the export has {}; pass what the example had, or export the "
                "model again with this argument",
                VARIABLES(length, allowed));
}

static void unpack(Reader *r, const Tree *tree, const char *label, int variable) {
    int self = r->inputs.count;
    Input input = tree->leaf;
    input.label = label;
    input.variable = variable;
    PUSH(r->arena, r->inputs, input);
    const char *place = r->m->place = pt2_input_place(r, &input);
    bool is_item = graph_producer(r->m->graph, variable);
    if (tree->kind == TENON_KIND_DICT || (is_item && (tree->kind || input.meta)))
        check_kind(r, tree, variable);
    if (!tree->kind) {
        PUSH(r->arena, r->leaves, self);
        return;
    }
    check_length(r, tree, variable);
    for (int i = 0; i < tree->items.count; i++) {
        const json_t *key = json_array_get(tree->keys, (size_t)i);
        const char *index = arena_print(r->arena, "%d", i);
        bool by_key = tree->kind == TENON_KIND_DICT;
        const char *quote = by_key && json_is_string(key) ? "'" : "";
        const char *name = arena_print(r->arena, "%.200s[%s%.60s%s]", label, quote,
                                       by_key ? key_text(r, key) : index, quote);
        if (key)
            add_path(r, self, key_text(r, key));
        if (!by_key)
            add_path(r, self, index);
        r->m->place = place;
        int selector =
            by_key ? method_constant(r->m, key_value(r, key), NULL) : method_int(r->m, i);
        unpack(r, &tree->items.items[i], name, APPLY(r, "aten::__getitem__", variable, selector));
    }
}

static void add_argument(Reader *r, const Tree *tree, const char *name) {
    Datum *example = NEW(r->module->arena, Datum, 1);
    const char *label = arena_print(r->arena, "%.200s", name);
    const char *type = spell_type(r, tree, arena_print(r->arena, "the input '%s'", label));
    PUSH(r->module->arena, r->m->method->outlines, outline(r, tree, example) ? example : NULL);
    int variable = method_input(r->m, name, type, is_all_baked(tree) ? example : NULL);
    Port *port = ports_add(r->module->arena, &r->m->method->inputs, name);
    describe_tree(r, port, tree);
    port->default_value = r->m->method->defaults.items[port->index];
    add_path(r, NONE, name);
    unpack(r, tree, label, variable);
}

// The tree of all arguments is the pair `(args, kwargs)`. PyTorch 2.5 does not list the names of
// the first, but it names the graph's inputs after them.
void pt2_read_arguments(Reader *r, const json_t *signature, const json_t *const *leaves,
                        int count) {
    Tree all = read_spec(r, signature, "in_spec", count);
    if (all.items.count != 2 || all.items.items[0].kind != TENON_KIND_TUPLE ||
        all.items.items[1].kind != TENON_KIND_DICT)
        pt2_malformed(r, "in_spec is not a pair of positional and keyword arguments");
    describe_leaves(r, &all, leaves);
    const Tree *positional = &all.items.items[0];
    const Tree *named = &all.items.items[1];
    const json_t *names = json_object_get(signature, "forward_arg_names");
    for (int i = 0; i < positional->items.count; i++) {
        const char *name = json_string_value(json_array_get(names, (size_t)i));
        name = name ? name : positional->items.items[i].placeholder;
        add_argument(r, &positional->items.items[i],
                     name ? name : arena_print(r->arena, "arg_%d", i));
    }
    EACH_JSON (key, named->keys)
        add_argument(r, &named->items.items[key_index], key_text(r, key));
    ports_finish(r->module->arena, &r->m->method->inputs);
}

// ---- The result ----

// As describe_leaves. The model runs without this, so what the file lacks only stays unknown.
static const json_t *const *describe_results(Reader *r, Tree *tree,
                                             const json_t *const *arguments) {
    if (!tree->kind) {
        tree->leaf.meta = pt2_meta_of(r->graph, json_object_get(*arguments, "as_tensor"));
        static const char *const TAGS[] = {[TENON_KIND_BOOL] = "as_sym_bool",
                                           [TENON_KIND_INT] = "as_sym_int",
                                           [TENON_KIND_FLOAT] = "as_sym_float"};
        for (Kind kind = TENON_KIND_BOOL; kind <= TENON_KIND_FLOAT; kind++)
            tree->number = json_object_get(*arguments, TAGS[kind]) ? kind : tree->number;
        Datum *value = NEW(r->arena, Datum, 1);
        if (json_object_size(*arguments) == 1 && pt2_constant(r, pt2_choice(r, *arguments), value))
            tree->leaf.baked = value;
        return arguments + 1;
    }
    EACH (Tree, item, tree->items)
        arguments = describe_results(r, item, arguments);
    return arguments;
}

static int pack(Reader *r, const Tree *tree, const int **leaf) {
    if (!tree->kind)
        return *(*leaf)++;
    IntArray items = {0};
    for (int i = 0; i < tree->items.count; i++) {
        if (tree->kind == TENON_KIND_DICT)
            PUSH(r->arena, items,
                 method_constant(r->m, key_value(r, json_array_get(tree->keys, (size_t)i)), NULL));
        PUSH(r->arena, items, pack(r, &tree->items.items[i], leaf));
    }
    EACH_JSON (field, tree->absent) {
        PUSH(r->arena, items, method_constant(r->m, key_value(r, field), NULL));
        PUSH(r->arena, items, method_none(r->m));
    }
    static const char *const CONSTRUCTORS[] = {[TENON_KIND_LIST] = "prim::ListConstruct",
                                               [TENON_KIND_TUPLE] = "prim::TupleConstruct",
                                               [TENON_KIND_DICT] = "prim::DictConstruct"};
    return method_apply(r->m, CONSTRUCTORS[tree->kind], items);
}

int pt2_build_result(Reader *r, const json_t *signature, IntArray leaves,
                     const json_t *const *arguments) {
    Tree tree = read_spec(r, signature, "out_spec", leaves.count);
    Ports *outputs = &r->m->method->outputs;
    describe_results(r, &tree, arguments);
    describe_tree(r, ports_add(r->module->arena, outputs, NULL), &tree);
    ports_finish(r->module->arena, outputs);
    const int *next = leaves.items;
    return pack(r, &tree, &next);
}
