// What the files of the .pt2 loader share. Such a file holds one graph as JSON, whose inputs are
// the weights and the leaves of the user's arguments. It becomes the method `forward`:
//
//     pt2.c              the archive's layout, and the order of the work
//     document.c         parsing JSON
//     json.c             fields, constants and dtypes
//     devices.c          which device takes the place of each that the file names
//     weights.c          weights, and which of them are state
//     pickled_weights.c  weights as PyTorch 2.8 and older save them
//     subclasses.h       weights that torchao has quantised
//     signature.c        nested arguments and results
//     ports.c            what the file says of each of their leaves, and of itself
//     checks.c           what the export demands of its inputs
//     expression.c       the arithmetic on sizes in which those demands are written
//     graph.c            nodes, and nested graphs
//     positional.h       which arguments go by position, where a file does not say
//     loops.c            while_loop, scan, map and associative_scan
//     autocast.c         the casts that autocast makes as a graph runs
//     device_kernels.c   operators that only one device has, as the plain ones that they stand for
//     wrapped.c          operators that a functional graph wraps, for their effects or their writes
//     select_scatter.c   one operator that decompositions take apart, put together again
#pragma once

#include "format/archive.h"

#include <jansson.h>

enum {
    // How deep graphs, containers and expressions may nest. A graph becomes at most two levels of
    // blocks, so this keeps the Graph within MAX_NESTING.
    PT2_MAX_DEPTH = 64,
    // How many items the arguments, or the result, may have, containers included.
    PT2_MAX_ITEMS = 100000,
};

// A parameter, a buffer or a tensor constant.
typedef struct SavedWeight {
    Weight weight;
    int entry;    // names its entry of the archive: the index of the first weight that lies there
    int variable; // or NONE
} SavedWeight;

// An argument of the user's, or an item of one.
typedef struct Input {
    const char *label; // "batch['ids'][0]"
    int variable;
    const json_t *meta;   // of a tensor
    const json_t *symint; // of an int that may vary
    const Datum *baked;   // any other leaf has one allowed value
} Input;

typedef struct Reader {
    Module *module;
    Archive *archive;
    Arena *arena;          // freed when loading ends, unlike the module's
    const char *name;      // of the program within the archive
    const json_t *program; // an ExportedProgram, in the terms of PyTorch's schema.py
    const json_t *graph;   // the outermost
    bool has_accelerator;  // it was exported with tensors on a GPU, or the like
    MethodBuilder *m;
    RowFinder rows;

    // The entries that hold the weights, if PyTorch 2.8 or older wrote the file; or else NULL.
    const char *pickled_weights;
    const char *pickled_constants;

    ARRAY(SavedWeight) weights;
    Table weight_names;
    Table weight_entries; // by the name of some memory, the first weight that lies there

    // The quantised weights, and their places by name, by entry of the archive and by marker.
    ARRAY(struct Subclass *) subclasses;
    Table subclass_names;
    Table subclass_entries;
    Table markers;

    ARRAY(Input) inputs;
    IntArray leaves; // the inputs that are not containers, in order
    Table paths;     // see pt2_find_item

    size_t expression_bytes;     // evaluated so far
    ARRAY(const json_t *) metas; // each tensor variable's TensorMeta, where the file has one
} Reader;

// The values of one graph: each name's variable.
typedef struct Scope {
    const json_t *graph;
    Table variables;
    Table names_read; // by its nodes or as its outputs; see pt2_find_names_read
    int depth;
    bool autocasts; // autocast for the CPU is on
    bool casts;     // float tensors are read as `cast_dtype`: see pt2_scope_of_operands
    DType cast_dtype;
} Scope;

// A new node's one output: APPLY(r, "aten::add", a, b).
#define APPLY(r, kind, ...) method_apply((r)->m, kind, VARIABLES(__VA_ARGS__))

#define EACH_JSON(item, array)                                                                     \
    for (const json_t *item##_all = (array), *item; item##_all; item##_all = NULL)                 \
        for (size_t item##_index = 0; (item = json_array_get(item##_all, item##_index));           \
             item##_index++)

// ---- document.c ----

// The document lives in the reader's arena, and must not be changed or released. `what` names the
// text in messages. Without it, text that is not JSON gives NULL.
const json_t *pt2_parse(Reader *r, Bytes text, const char *what);
const json_t *pt2_parse_entry(Reader *r, const char *entry);

// ---- json.c ----

// Fails for a file that PyTorch would never write, and tells the user to save it again.
_Noreturn void pt2_malformed(const Reader *r, const char *format, ...) PRINTF_LIKE(2);

#define pt2_refuse(r, ...) module_refuse((r)->module, __VA_ARGS__)

// These fail unless the value, or the object's field, is there and has the type.
const json_t *pt2_expect(const Reader *r, const json_t *value, json_type type, const char *what);
const char *pt2_text(const Reader *r, const json_t *value, const char *what);
const json_t *pt2_object(const Reader *r, const json_t *object, const char *key);
const json_t *pt2_array(const Reader *r, const json_t *object, const char *key);
const char *pt2_string(const Reader *r, const json_t *object, const char *key);
int64_t pt2_int(const Reader *r, const json_t *object, const char *key);

// One of the schema's unions: an object with one key.
typedef struct Choice {
    const char *tag;
    const json_t *value;
} Choice;

Choice pt2_choice(const Reader *r, const json_t *object);
bool choice_is(Choice choice, const char *tag);
// False for an argument that is not one number, string, enum or None.
bool pt2_constant(const Reader *r, Choice argument, Datum *value);

// Whether the argument is an int from 2^63 on, which PyTorch takes as a uint64.
bool pt2_is_wide(Choice argument);
// Such an int as an operator uses it: rounded if it computes in floats, and otherwise wrapped.
Datum pt2_wide_constant(const Reader *r, Choice argument, bool as_float);

// The TensorMeta of a graph's tensor. NULL if there is none, or if the name is NULL.
const json_t *pt2_meta_named(const json_t *graph, const char *name);
// The same for a tensor as a node's argument or output spells it.
const json_t *pt2_meta_of(const json_t *graph, const json_t *tensor);

bool pt2_holds_floats(const Reader *r, const json_t *meta);
// False if `meta` is NULL, or has a dtype that Tenon lacks.
bool pt2_find_dtype(const Reader *r, const json_t *meta, DType *dtype);
// From a TensorMeta. Fails unless it is dense and of a dtype that Tenon has.
DType pt2_tensor_dtype(const Reader *r, const json_t *meta, const char *label);
// A list of the names of all PyTorch's dtypes, by their numbers.
Datum pt2_dtype_names(Arena *arena);

// ---- devices.c ----

// Call this once the reader has its graph.
void pt2_find_accelerator(Reader *r);
// The device that takes the place of one in the file.
Device pt2_device(const Reader *r, const json_t *device);
// `device` may be NULL.
bool pt2_is_numbered_cpu(const json_t *device);

// ---- weights.c ----

void pt2_read_weights(Reader *r);
// The name of the weight that a spec of an input or an output is about, or NULL.
const char *pt2_weight_name(const Reader *r, Choice spec);
// Weights that may share memory have the same `entry`. `meta` is a TensorMeta, for its device.
void pt2_add_weight(Reader *r, const char *name, Datum tensor, const char *entry,
                    const json_t *meta);
// The variable of a weight, by its name or by its place among the reader's.
int pt2_weight(Reader *r, const char *name);
int pt2_saved_weight(Reader *r, int place);

// Says of each variable whether its memory may change, by the file's own nodes or as a target of a
// write-back. Meanwhile views become reshapes, where no write could tell.
uint8_t *pt2_find_changes(Reader *r, IntArray targets);
// For the finished body: the weights that may change move into the state.
void pt2_move_to_state(Reader *r, const uint8_t *changes);

// ---- pickled_weights.c ----

void pt2_read_pickled_weights(Reader *r, const json_t *input_specs);

// ---- signature.c ----

// Declares the method's inputs and unpacks them. `leaves` has the graph's spec for each leaf.
void pt2_read_arguments(Reader *r, const json_t *signature, const json_t *const *leaves, int count);
// `arguments` has the graph's Argument for each leaf.
int pt2_build_result(Reader *r, const json_t *signature, IntArray leaves,
                     const json_t *const *arguments);
// The input that is an item of another, by its key, index or field; with NONE, an argument by name.
int pt2_find_item(Reader *r, int container, const char *key);

// ---- checks.c ----

void pt2_check_inputs(Reader *r);
// The `place` to give the nodes that check an input, so that whatever they raise names it.
const char *pt2_input_place(const Reader *r, const Input *input);
// Raises unless `condition` holds. Each {} of the message stands for one of `values`.
void pt2_require(Reader *r, int condition, const char *message, IntArray values);

// ---- expression.c ----

// Adds nodes that compute sympy's `srepr`, or a guard in Python, and gives their result. `symbols`
// has the variable for each symbol. The result is NONE if one is missing, or if Tenon cannot
// evaluate the text. The inputs that it reads are added to `inputs`.
int pt2_evaluate(Reader *r, const char *text, const Table *symbols, IntArray *inputs);

// scale * symbol + offset
typedef struct Linear {
    const char *symbol;
    int64_t scale;
    int64_t offset;
} Linear;

// The symbol is NULL unless the expression has this form, with a positive scale.
Linear pt2_linear_form(Reader *r, const char *text);

// ---- ports.c ----

// As sympy prints it, which is how the file names a range: "2*s0 - 1".
const char *pt2_spell(const Reader *r, Linear form);
// The range that the file has under just that name, as far as a call must keep to it.
SizeRange pt2_stated_range(const Reader *r, Linear form);
// `number` is the kind of a result that is a computed number, and otherwise None.
void pt2_describe_leaf(Reader *r, Port *port, const Input *leaf, Kind number);
void pt2_read_metadata(Reader *r, const json_t *graph_module);

// ---- graph.c ----

typedef struct Operands {
    IntArray variables;
    Text keywords; // of the last ones, with spaces between them
} Operands;

Choice pt2_argument(const Reader *r, const json_t *node, size_t position);
int pt2_read_value(Reader *r, const Scope *scope, Choice argument);
IntArray pt2_read_items(Reader *r, const Scope *scope, Choice list);
// The node's arguments from `first` on, which are those of the operator `path`.
Operands pt2_read_operands(Reader *r, const Scope *scope, const json_t *node, const char *path,
                           size_t first);
// `keyword` is NULL for one that is given by position.
void pt2_add_operand(Reader *r, Operands *operands, const char *keyword, int variable);
// `path` is "aten.add.Tensor". Gives the results.
IntArray pt2_call(Reader *r, const char *path, Operands operands, int result_count);

// Gives the variable to the name in an Argument, if it has one.
void pt2_define(Reader *r, Scope *scope, const json_t *argument, int variable);
// Adds a graph's nodes, whose inputs have been defined, and gives its outputs.
IntArray pt2_read_nodes(Reader *r, Scope *scope, const json_t *graph);
// Adds the nodes of the nested graph in an argument, and gives its outputs.
IntArray pt2_inline_graph(Reader *r, const Scope *outer, Choice argument, IntArray operands);
// The same, into a new block.
Block pt2_graph_as_block(Reader *r, const Scope *scope, Choice argument, IntArray operands);
// Ends a prim::If whose two blocks have been filled, and gives its outputs.
IntArray pt2_branch(Reader *r, int condition, Block taken, Block other);
int pt2_select(Reader *r, int condition, int taken, int other);

// ---- loops.c ----

// These give a variable for each of the node's outputs.
IntArray pt2_read_while_loop(Reader *r, const Scope *scope, const json_t *node);
IntArray pt2_read_scan(Reader *r, const Scope *scope, const json_t *node);
IntArray pt2_read_map(Reader *r, const Scope *scope, const json_t *node);
IntArray pt2_read_associative_scan(Reader *r, const Scope *scope, const json_t *node);

// ---- autocast.c ----

// A model may be exported inside `with torch.autocast("cpu")`. No node of its graph says so, and
// PyTorch leaves it to the caller to turn autocast on again. But the file records the dtype of
// every tensor, and those show it: a `linear` of float32 operands, say, has a bfloat16 result.
// Call this once the weights have been read.
bool pt2_was_exported_under_autocast(Reader *r);
// The scope in which to read the operands of this operator, so that they are cast as eager's are.
Scope pt2_scope_of_operands(Reader *r, const Scope *scope, const json_t *node, const char *path);
// The variable of this name, or its cast if the scope asks for one.
int pt2_autocast(Reader *r, const Scope *scope, const char *name, int variable);

// ---- device_kernels.c ----

// Fills the scope's `names_read`, if the graph has such an operator.
void pt2_find_names_read(Reader *r, Scope *scope, const json_t *graph);
// A variable for each of the node's outputs, or none at all if it is no such operator.
IntArray pt2_read_device_kernel(Reader *r, const Scope *scope, const json_t *node,
                                const char *path);

// ---- wrapped.c ----

// These give a variable for each of the node's outputs. A token is None.
IntArray pt2_read_with_effects(Reader *r, const Scope *scope, const json_t *node);
IntArray pt2_read_functionalized(Reader *r, const Scope *scope, const json_t *node);
// The format is the argument `first`.
void pt2_read_print(Reader *r, const Scope *scope, const json_t *node, size_t first);

// ---- select_scatter.c ----

// If the node ends a decomposed `select_scatter`, it becomes one. `reader` is the Reader.
void pt2_recover_select_scatter(void *reader, Node *node);
