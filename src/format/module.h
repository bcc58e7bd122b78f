// A module: what a file holds, in the terms that the runtime knows. Each method is a Graph, with
// every call inlined. A weight is an input of that Graph which is bound to a constant, and whatever
// a method may change lives in one list, the state, of which each instance has a copy.
#pragma once

#include "format/ports.h"
#include "passes/edit.h"
#include "passes/effects.h"

typedef struct BoundInput {
    int variable;
    Datum value; // immortal
} BoundInput;

// The Graph's parameters are the caller's inputs, then the state if the method uses it, and then
// the inputs that are bound to constants.
typedef struct Method {
    const char *name;
    Graph *graph;
    ARRAY(const Datum *) defaults; // for each of the caller's inputs; NULL where there is none
    ARRAY(const Datum *) outlines; // likewise, as in tenon_model_input_outline; or empty
    const Type *result_type;       // as TorchScript declares it; or NULL
    Ports inputs;
    Ports outputs;
    int state; // a variable, or NONE
    ARRAY(BoundInput) bound;
    // An int given for a float becomes one, as in a file that PyTorch loads. In Graph text it stays
    // an int, as it does in the function that the text stands for.
    bool converts_numbers;
} Method;

typedef struct Weight {
    const char *name; // "encoder.layer.0.bias"
    Datum tensor;     // immortal
} Weight;

typedef struct Remark {
    const char *key;
    const char *value;
} Remark;

typedef ARRAY(Remark) Remarks;

// A file that the author has saved with the model, such as its labels.
typedef struct ExtraFile {
    const char *name;
    const char *entry; // of the archive
    Bytes content;     // once it has been asked for
} ExtraFile;

// All of it lives in the arena, but for tensors that point into the file's bytes.
typedef struct Module {
    Arena *arena;
    const char *name;   // of the file, for messages
    const char *format; // "Graph text", "torch.export 8.20", "TorchScript 10"
    ARRAY(Method *) methods;
    ARRAY(Weight) weights; // to describe the file; methods bind what they use
    Bytes document;        // a large part of the file that is text, and is not read again; or none
    // What the state starts as. Items that share a list, or memory, do so in each copy too.
    ARRAY(Datum) state;
    // Whether a custom operator neither writes an operand nor returns a view of it. May be NULL.
    bool (*only_reads)(void *context, const char *name, size_t position, const char *keyword);
    void *only_reads_context;
    // Gives the bytes of a file beside the model, which last as long as the module. If it fails,
    // its message starts with `who`. NULL for a model that is in no folder.
    Bytes (*find_data)(void *data_files, Arena *scratch, const char *location, const char *who);
    void *data_files;
    Remarks metadata; // these two as in tenon_model_metadata
    Remarks custom_metadata;
    ARRAY(ExtraFile) extra_files;
    struct Archive *archive; // that has those, which are read only when they are asked for
    Bytes (*read_entry)(struct Archive *archive, const char *name);
    // Where the caller wants it to run, and whether the caller has said so. A loader writes this
    // device into the Graph, but leaves the tensors on the CPU: see run/moves.c.
    Device device;
    bool names_device;
    Table kept_on_cpu; // by address, the storages that stay there even so
    bool wants_eval;   // the caller has asked that every module's `training` flag be off
    bool is_training;  // such a flag is on, and counts. Only scripted code has any that do
} Module;

// Where a tensor of the module that is no view is to be.
Device module_device_of(const Module *module, const TensorObject *storage);

// Fills in a module that has its arena and name, from bytes in any format that Tenon reads. They
// must outlive the module. The result has at least one method.
void module_read(Module *module, const char *bytes, size_t length);
// The same for an ONNX file alone (onnx/model.c).
void read_onnx(Module *module, Bytes file);
// The same for Graph text alone, which is not kept.
void module_read_text(Module *module, const char *text, size_t length);

bool module_is_text(const Module *module);

// As PyTorch aligns the entries of its zip files.
enum { WEIGHT_ALIGNMENT = 64 };

// The .pt2 files of PyTorch 2.7 and older have all their weights in one entry, which starts at any
// byte. This says how far to move such a file, so that its weights can be used where they lie.
size_t module_misalignment(Module *module, Bytes file);

// Fails for a valid file that Tenon cannot run. The message says what to do.
_Noreturn void module_refuse(const Module *module, const char *format, ...) PRINTF_LIKE(2);

// Makes elements from a file fit for kernels, in place (npy.c). `is_swapped` says that they have
// the other byte order.
void normalise_elements(char *data, size_t bytes, DType dtype, bool is_swapped);

// A file has no schemas, yet its loader must know what each operator writes: a weight that is
// written is state, and any other is a constant. These sources ask the module's `only_reads` too.
EffectSources module_effect_sources(const Module *module, Arena *arena);

// ---- Building a method (method.c) ----

typedef struct MethodBuilder {
    Module *module;
    Method *method;
    Graph *graph;
    // Nodes go to the end of this block. To fill a node's block, point this at a zeroed Block of
    // your own, and push that onto the node afterwards.
    Block *block;
    const char *place; // the user's source, for the nodes that follow; or NULL
    Block constants;
    Table known; // constants
} MethodBuilder;

// "Float(4, *)", as Graph text spells it. A negative size is open.
const char *spell_tensor_type(Arena *arena, DType dtype, const Layout *layout);

MethodBuilder *method_begin(Module *module, const char *name);
// These give variables. A name may be any text. A type is spelled as in Graph text.
int method_input(MethodBuilder *m, const char *name, const char *type, const Datum *default_value);
int method_state(MethodBuilder *m);
// The value is immortal. A tensor or a container becomes a bound input called `name`, which may be
// NULL; anything else becomes a prim::Constant.
int method_constant(MethodBuilder *m, Datum value, const char *name);
int method_none(MethodBuilder *m);
int method_bool(MethodBuilder *m, bool truth);
int method_int(MethodBuilder *m, int64_t number);
int method_string(MethodBuilder *m, const char *text);
// A parameter of the current block, as a loop's has.
int method_block_parameter(MethodBuilder *m);

// Its outputs have the type Any. `kind` must live as long as the module.
Node *method_node(MethodBuilder *m, const char *kind, IntArray inputs, int output_count);
// The output of a new node that has one.
int method_apply(MethodBuilder *m, const char *kind, IntArray inputs);

// A prim::Loop that is being built. It carries some values from each turn to the next.
typedef struct MethodLoop {
    Block *outer;
    Block body;
    IntArray initial; // what the first turn finds
    int index;        // counts the turns
    IntArray carried; // what a turn finds
} MethodLoop;

// From here until method_end_loop, nodes go into the loop's body.
MethodLoop *method_begin_loop(MethodBuilder *m, IntArray initial);
// There are at most `trips` turns. `starts` says whether there is a first, and `goes_on` whether a
// turn is followed by another, which finds `next`. Gives what the last turn handed on.
IntArray method_end_loop(MethodBuilder *m, MethodLoop *loop, int trips, int starts, int goes_on,
                         IntArray next);

// Calls `computes` on each bound input. Where that adds nodes and returns the last, the input is no
// longer bound, and becomes the output of that node. The nodes go before all but the constants.
void method_rebind(MethodBuilder *m,
                   Node *(*computes)(MethodBuilder *m, BoundInput bound, const void *context),
                   const void *context);

// For a finished method whose reader makes no ports (graph_ports.c).
void method_find_ports(Method *method);

// Verifies the Graph, and adds the method to the module.
void method_end(MethodBuilder *m, IntArray results);
