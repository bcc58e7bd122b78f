// What the files of the TorchScript loader share.
//
// A file holds source and a pickled module, and no graph. The loader runs the source on Terms,
// which say what is known of a value at load time: modules, flags and weights are known, so calls
// are inlined and dead branches are skipped. What is not known becomes nodes.
//
// Whether a weight is constant depends on code that may come later, or in another method. So every
// Term lists the Origins that its value may have. A pass compiles all methods, hoping that nothing
// changes but what earlier passes saw change. If it learns better, there is another pass.
#pragma once

#include "format/pickle.h"
#include "format/torchscript/tree.h"

typedef struct Origin Origin;

// The ids of Origins, in order. A set is never changed once it is made.
typedef IntArray Origins;

typedef enum TermKind {
    TERM_UNSET,  // a name that has not been assigned
    TERM_UNUSED, // `uninitialized(T)`: this path raises, or else never reads the value
    TERM_KNOWN,  // None, a number or a string
    TERM_SAVED,  // a tensor, container or object in the file
    TERM_TUPLE,  // which has no node until something needs it whole
    TERM_VARIABLE,
    TERM_FUNCTION,
    TERM_CLOSURE // what `fork` runs
} TermKind;

typedef struct Term {
    TermKind kind;
    Origins origins;
    union {
        Datum known;
        Origin *saved;
        const struct Tuple *tuple;
        int variable;
        Function *function;
        const Tree *closure;
    };
} Term;

typedef ARRAY(Term) Terms;
typedef ARRAY(const char *) Names;

#define TERMS(...) ((Terms){(Term[]){__VA_ARGS__}, .count = COUNT_OF(((Term[]){__VA_ARGS__}))})

typedef struct Tuple {
    Terms items;
    int depth;
    bool is_static; // it holds no variable
} Tuple;

// The origins of all that is ever put in some place, such as an attribute or a list.
typedef struct Cell {
    Origins origins;
    int pass; // the last that read it; if the cell grows afterwards, that pass must be repeated
} Cell;

typedef struct Field {
    Term saved;
    Cell contents;
    bool is_assigned;
    int slot; // in the state, or NONE
} Field;

typedef enum OriginKind {
    ORIGIN_TENSOR,    // saved; its views have the same origin. Or quantised, or packed weights
    ORIGIN_CONTAINER, // saved, or else all that one place in the source makes
    ORIGIN_OBJECT,    // saved; at run time it is the tuple (id,)
    ORIGIN_INSTANCE,  // all of one class that are made at run time, as lists of their fields
    ORIGIN_ENUM       // all members of one class, which are just their values
} OriginKind;

// Where a value may come from: something saved in the file, or all that one place in the source
// makes.
struct Origin {
    OriginKind kind;
    int id;
    const Class *class;
    Field *fields; // one for each of the class's attributes
    Cell contents;
    bool has_tag;      // an instance's list ends in the id, to tell it from those of other classes
    bool is_input;     // it stands for an argument of a method, and for all within that
    int awaits_before; // how many Awaits had been made when such a value last was
    const Tree *declared;  // a type that a container has, or lies within; or NULL
    unsigned number_kinds; // without that, a bit for each Kind of number that its items may have

    // Only for what is saved:
    Datum datum;
    Terms items;
    const char *name;
    bool is_literal; // one of CONSTANTS
    bool is_written;
    bool requires_grad;
    ARRAY(Origin *) written_too; // containers that hold it, and tensors in its memory
    int slot;                    // in the state, or NONE
};

typedef struct Assignment {
    int place;
    Term term;
} Assignment;

// The names of one call.
typedef struct Frame {
    const struct Frame *caller; // or NULL
    const Tree *body;
    Table places;
    Terms terms;
    ARRAY(Assignment) overwritten; // so that a branch's assignments can be undone
} Frame;

// An object whose __setstate__ computes, and so runs in an instance's first call.
typedef struct Restoration {
    Term object;
    Term state;
} Restoration;

// The modes of autocast: whether it is on, and to which dtype it casts.
typedef struct Autocast {
    Term on_gpu;
    Term on_cpu;
    Term gpu_dtype;
    Term cpu_dtype;
} Autocast;

// A `with` block that is being compiled, and the modes within it.
typedef struct With {
    const struct With *outer;
    Term manager;             // unset for one of PyTorch's, which has nothing to exit
    Term grad_mode;           // a list of one bool; unset outside no_grad
    const Autocast *autocast; // or NULL
} With;

typedef struct Script {
    Module *module;
    Arena *arena;
    Archive *archive;
    int version;
    Table source_places;
    ARRAY(const Source *) sources;
    int trees;
    Terms constants;
    ARRAY(Restoration) restorations;
    int restoration_slot; // of the state: whether they are still to be run
    bool has_own_managers;
    Origin *open_managers; // a list in the state, or NULL: see with.c
    bool has_parameters;   // tensors that were saved as requiring grad
    bool sets_requires_grad;
    bool has_qtensors;   // as in a Graph
    const char *reading; // the name of the saved object that is being read

    EffectSources effects;
    ARRAY(Origin *) origins;
    Table origin_places;
    Origins unnamed; // one origin for all values that need none of their own, such as most results
    int pass;
    bool is_stale; // this pass relied on something that has turned out wrong
    int64_t work;
    int64_t trees_searched;

    MethodBuilder *m;
    Frame *frame;
    int depth;
    const Origin *restoring;
    const With *with;
    int exit_depth; // calls of __exit__ that are being compiled
    int awaits;
    int open_awaits; // made, and not yet waited for
} Script;

// The last `keywords.count` of the terms are given by name.
typedef struct Arguments {
    Terms terms;
    Names keywords;
    const Tree *site; // the call
} Arguments;

// ---- script.c ----

// Fails with the place that is being compiled.
_Noreturn void script_refuse(const Script *s, const char *format, ...) PRINTF_LIKE(2);
// Counts steps, and fails once a file has taken too many.
void script_spend(Script *s, int64_t steps);
// Call these around each recursion over the source, to bound its depth.
void script_descend(Script *s);
void script_ascend(Script *s);

// ---- saved.c: the archive's classes and objects ----

// By their full names. NULL if there is none.
const Class *find_class(Script *s, const char *name);
Function *find_function(Script *s, const char *name);
// The strings in a constant of the class, such as "__parameters__". It may be absent.
Names listed_names(Script *s, const Class *class, const char *list);
// The attribute `training` of a module that is in training mode, or else NULL.
Field *training_flag(const Origin *object);
void read_constants(Script *s);
Term read_module(Script *s);
// A list of constants, as if the file had held it.
Term saved_list(Script *s, Terms items);
// Gives the methods of a trace the inputs that they were traced with, as outlines.
void read_traced_inputs(Script *s);

// ---- origin.c: what may be changed ----

Origin *origin_create(Script *s, OriginKind kind, const Class *class);
// The origin that belongs to a tree or a class, made on first use. `part` tells apart several that
// belong to one tree.
Origin *origin_for(Script *s, const void *key, int part, OriginKind kind, const Class *class);
// The instances of a class, or the members of an Enum.
Origin *origin_for_class(Script *s, const Class *class);
Origins origins_only(Script *s, const Origin *origin);
Origins origins_join(Script *s, Origins a, Origins b);
// The origins of what these containers may hold.
Origins origins_inside(Script *s, Origins containers);
Origins cell_read(Script *s, Cell *cell);
void cell_add(Script *s, Cell *cell, Origins origins);
// Sets a flag. If it was not set before, this pass may have relied on that, and is repeated.
void learn(Script *s, bool *fact);
// Call this before a tensor, a container or an attribute is changed. It fails while an Await is
// open.
void check_change(const Script *s);
// Notes what the operator may write, and gives the origins of its results.
Origins operator_flow(Script *s, const char *kind, const Arguments *arguments, int result_count);

// ---- term.c: from terms to nodes ----

Term term_known(Datum value);
Term term_none(void);
Term term_bool(bool truth);
Term term_int(int64_t number);
Term term_string(Script *s, const char *text);
Term term_saved(Script *s, Origin *origin);
Term term_variable(int variable, Origins origins);
Term term_tuple(Script *s, Terms items, const void *site);
// Whether it is a constant of this kind.
bool term_is(Term term, Kind kind);
bool term_is_saved(Term term, OriginKind kind);
// NULL unless it is a plain tensor in the file.
const TensorObject *saved_tensor(Term term);
bool term_is_static(Term term);
Datum term_datum(Script *s, Term term);
// The items of a tuple, or of a saved list that nothing changes. NULL for anything else.
const Terms *term_items(const Term *term);

int variable_of(Script *s, Term term);
Node *emit(Script *s, const char *kind, Terms inputs, int result_count);
Term emit_value(Script *s, const char *kind, Terms inputs, Origins origins);
// For a result that needs no origin of its own: COMPUTE(s, "aten::eq", a, b).
#define COMPUTE(s, kind, ...) emit_value(s, kind, TERMS(__VA_ARGS__), (s)->unnamed)
// A new list, tuple or dict.
Term emit_container(Script *s, const char *kind, Terms items, const void *site);
Term emit_item(Script *s, Term container, Term index);
// `types` has commas between them.
Term emit_isinstance(Script *s, Term value, const char *types);
void emit_raise(Script *s, const char *message);
// A run that gets here fails as unsupported.
void emit_refusal(Script *s, const char *message);
// `slot` is made on first use, and starts as `saved`.
Term emit_state_read(Script *s, int *slot, Term saved, Origins origins);
void emit_state_write(Script *s, int *slot, Term saved, Term value);

// A prim::If in the making.
typedef struct Branches {
    Node *node;
    Block *outer;
    Block blocks[2];
} Branches;

// The nodes that follow go to the first block, until branches_enter says otherwise.
Branches *branches_open(Script *s, Term condition);
void branches_enter(Script *s, Branches *branches, int side);
// A term that is `a` if the first block was taken, and `b` if the second was.
Term branches_merge(Script *s, Branches *branches, Term a, Term b);
void branches_close(Script *s, Branches *branches);
// Merges one pair of terms, and closes.
Term branches_finish(Script *s, Branches *branches, Term a, Term b);

// ---- member.c: attributes and methods ----

Term member_get(Script *s, Term object, const char *name);
void member_set(Script *s, Term object, const char *name, Term value);
// The arguments do not include the object.
Term member_call(Script *s, Term object, const char *name, Arguments arguments);
Term instance_create(Script *s, const Class *class);
Term enum_member(Script *s, const Class *class, const char *name);
// `self.layers[i]`
Term submodule_at(Script *s, Origin *container, Term key, const Tree *site);

// ---- expression.c, statement.c and operator.c ----

Term evaluate(Script *s, const Tree *tree);
// A call of an operator has as many results as its statement has targets. Others have one.
Term evaluate_several(Script *s, const Tree *tree, int result_count);
// A term of the kind TERM_UNSET if there is no such name.
Term frame_get(const Frame *frame, const char *name);
Term call_function(Script *s, Function *function, Arguments arguments);
// Gives what the block returns.
Term run_body(Script *s, const Tree *block);
Terms unpack(Script *s, Term sequence, int count);
bool has_keyword(const Arguments *arguments, const char *name);
Term if_none(Script *s, Term tested, Term when_none, Term otherwise);
// Several results come as a tuple.
Term call_operator(Script *s, const char *kind, Arguments arguments, int result_count);

// ---- with.c ----

// Gives what `as` names.
Term with_enter(Script *s, Term manager, const Tree *site);
// For the work of a fork, which TorchScript runs as a graph of its own, without the casts.
void with_no_autocast(Script *s);
void with_exit(Script *s);
// Inlines the `__exit__` of each open block, before a `raise`.
void exit_open_blocks(Script *s);
// At the start of a method, exits the blocks in which an operator failed during the last call.
void exit_interrupted_blocks(Script *s);
// After a pass, adds the list of open managers to the state if the model turns out to need one.
void plan_for_interruptions(Script *s);
// The result of an operator that reads or sets a mode which the open blocks hold, or else a term of
// the kind TERM_UNSET.
Term with_mode_operator(Script *s, const char *kind, const Arguments *arguments);

// ---- autocast.c ----

const Autocast *autocast_enter(Script *s, Term manager, const Autocast *outer);
Term autocast_default_dtype(const char *device);
void autocast_operands(Script *s, const char *kind, Arguments *arguments);

// ---- gradients.c ----

// The result of a question that the file answers, or else a term of the kind TERM_UNSET.
Term gradient_operator(Script *s, const char *kind, const Arguments *arguments);

// ---- quantised.c ----

// `dtype` and the two parts are as in a Pickled. `is_embedding` says that it lies in a packed one.
Term quantised_tensor(Script *s, const char *dtype, Term codes, Term coding, bool is_embedding);
// An object of one of the C++ classes that pickle.c admits.
Term packed_object(Script *s, const char *class_name, Term saved_state);
// The result if it is known while loading, or else a term of the kind TERM_UNSET.
Term quantisation_operator(Script *s, const char *kind, Arguments *arguments);
// Adds to the module's weights those in a quantised tensor or a packed object.
void list_quantised_weights(Script *s, const char *name, Datum datum);

// ---- mobile.c ----

// An object of one of XNNPACK's classes, whose name is without its package.
Term mobile_layer(Script *s, const char *class_name, Term state);
// The result of an operator that `optimize_for_mobile` writes, or else a term of the kind
// TERM_UNSET.
Term mobile_operator(Script *s, const char *kind, const Arguments *arguments);

// ---- empty.c ----

// Records the type of the containers that the term may be, and of those saved within them.
void declare_type(Script *s, Term term, const Tree *type);
// The declared type that these origins share. NULL if they have none, or several.
const Tree *sole_declaration(Script *s, Origins origins);
// For Origin.number_kinds: of a literal, and of what `copy`, `values` and the like make of a term.
unsigned literal_number_kinds(Terms items);
unsigned collected_number_kinds(Script *s, const char *name, Term source);
// The attribute "declared" of prim::isinstance, or NULL.
const char *spell_declared_types(Script *s, Term term);
// `sum`, or the zero of the list's type if it is empty.
Term sum_with_declared_type(Script *s, Term list, Term sum);
// For `torch.tensor(data)`: None, unless the data is an empty list.
Term dtype_with_declared_type(Script *s, Term data);

// ---- signature.c ----

// A type that `isinstance` tests for, as Graph text spells it.
const char *spell_type(Script *s, const Tree *type);
// Adds the function's parameters after the first to the method, as its inputs.
Terms declare_inputs(Script *s, const Function *function);
void declare_result(Script *s, const Function *function);
