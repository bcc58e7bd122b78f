// The structs behind tenon.h's options, models and instances, and the functions of this folder that
// run a call. A model is shared between threads, and has the plans. An instance belongs to one
// thread, and has all that a call changes.
#pragma once

#include "base/stats.h"
#include "format/module.h"
#include "run/data_files.h"
#include "run/link/originals.h"
#include "run/link/plan.h"
#include "run/link/shared.h"

struct tenon_options {
    bool strict;
    bool fuse;
    bool freeze;
    bool map_file;
    bool interpret;
    bool eval;
    Device device; // NONE unless it is set
    DType default_float;
    int exact_shapes; // NONE until it is set, or the environment is read
    int plan_limit;
    int threads; // or 0, for those of the process
    Modes modes; // those that the precision decides, whatever an instance is given
    tenon_reads_fn only_reads;
    void *only_reads_context;
    tenon_allocate_fn allocate_weights;
    void *weights_context;
};

// A model is one method of a module.
struct tenon_model {
    tenon_model *main; // which may be this one
    int64_t serial;    // unlike its address, no later model has it
    const Method *method;
    int method_index;
    const Graph *graph;
    Program *program;
    unsigned *input_kinds; // for each input, a bit for each Kind that it accepts
    Plan **plans;          // for each step: see plans.h
    size_t plan_bytes;
    Plan *pinned;         // a list: see plans_pin
    Shortcuts *shortcuts; // for each step: those not known to fail. The shared lock guards them
    Datum *frozen;        // by input: the caller's tensor, held for the constant that uses it
    IntArray live_inputs; // the others
    Mutex describing;     // see describe_outputs_by_example
    bool has_described_outputs;

    // Only the main model has these.
    Arena arena;
    tenon_options options;
    Module module;
    ARRAY(tenon_model *) methods;
    Shared *shared;
    ModelFile file;
    DataFiles data_files;
    Originals originals;      // which the shared lock guards
    ARRAY(Datum) gpu_weights; // the memory that moved constants use
    Bundle bundle;
    const Machine *bundle_machine; // NULL if there is no bundle
    // From the bundle, and from the disk once the first plan is made. The shared lock guards
    // them.
    History saved_history;
    bool has_loaded_history;
    bool has_saved_history;
    _Atomic bool has_had_instance; // from then on, only the history and the plans change
};

// The memory of a source.
typedef struct Span {
    uintptr_t start;
    uintptr_t end;
    bool is_written;
} Span;

// What running a plan needs. It grows to suit the largest plan, and a warm call allocates none of
// it.
typedef struct Workspace {
    const Datum **sources;
    Span *spans;
    Scalar *registers;
    Datum *live_outs;
    Argument *arguments;
    int capacity; // of each
    char *slab;
    int64_t slab_bytes;
} Workspace;

struct tenon_instance {
    Arena arena;
    tenon_model *model;
    // A module's methods share one state. The instance that the caller created is the `owner`: it
    // has the state, and an instance for each other method that has been asked for.
    tenon_instance *owner;
    tenon_instance **methods;
    Datum state;
    uint64_t seed;
    uint64_t seeds_taken;
    uint64_t region_seed; // the latest, with which a region is redone
    Datum *outputs;       // the caller's buffers, or None
    int output_count;
    bool has_clear_outputs; // outputs_are_clear, for the plan that is running
    bool is_plan_captured;  // a CUDA graph has just recorded launches that read its constants
    Datum *arguments;
    Datum *results;
    Datum *frame;  // by variable
    bool *is_held; // by variable: whether it is in `held`
    int *held;     // the variables that the call has set, to drop when it ends
    int held_count;
    Plan **latest; // by step: see plans.h
    Workspace workspace;
    Tally tally;
    tenon_allocate_fn allocate;
    void *allocate_context;
    void *streams[MOST_GPUS];
    tenon_stream_fn find_stream;
    void *stream_context;
    tenon_modes given_modes;
    tenon_modes_fn find_modes;
    void *modes_context;
    Modes modes;              // as far as the running call has found them out
    tenon_modes wanted_modes; // those that any of its plans has depended on
    tenon_seed_fn seeder;
    void *seeder_context;
    tenon_host_fn host;
    void *host_context;
    tenon_observe_fn observe;
    void *observe_context;
    tenon_profile *profile;
    // Adds time to the profile: that of an event, or with NULL of a whole call.
    Status (*add_time)(tenon_profile *profile, const tenon_event *event, double seconds);
    tenon_cancel_fn cancels;
    void *cancel_context;
    double time_limit;         // or 0
    double start;              // of the running call, if it has a time limit or a profile
    _Atomic bool is_cancelled; // of the owner only, for all its methods
    bool is_running;
};

static inline Datum *frame_place(tenon_instance *instance, int variable) {
    if (!instance->is_held[variable]) {
        instance->is_held[variable] = true;
        instance->held[instance->held_count++] = variable;
    }
    return &instance->frame[variable];
}

static inline const Datum *frame_value(const tenon_instance *instance, int variable) {
    const Datum *constant = instance->model->program->constants[variable];
    return constant ? constant : &instance->frame[variable];
}

// ---- call.c ----

// Follows a call from inside. Either function may be NULL, and may unwind.
typedef struct Inspector {
    // Before a region's plan is looked for, and again if its inputs turn out to overlap. It returns
    // false to end the call there.
    bool (*before_plan)(void *context, tenon_instance *instance, int step, bool inputs_overlap);
    void (*before_run)(void *context, tenon_instance *instance, int step, const Plan *plan);
    void *context;
    bool leaves_results;
} Inspector;

// `inspector` is NULL in an ordinary call.
Status instance_call(tenon_instance *instance, const Inspector *inspector);

// ---- guard.c ----

#define ALL_MODES (~(tenon_modes)0)

// Adds these to the modes that the call knows. It may ask the host, so no lock may be held.
Status instance_find_modes(tenon_instance *instance, tenon_modes wanted);
// Checks the guards. This leaves the sources and scalars in the workspace, for the calls below.
bool plan_matches(tenon_instance *instance, const Plan *plan);
bool plan_inputs_overlap(const tenon_instance *instance, const Plan *plan);

// ---- devices.c ----

Status instance_queue(const tenon_instance *instance, Device device, Queue *queue);
// Fails unless the caller's allocator gives just what it is asked for.
Status allocate_with(tenon_allocate_fn allocate, void *context, Datum *datum, Device device,
                     DType dtype, int rank, const int64_t *sizes, const int64_t *strides);
// A tenon_allocate_fn whose context is an instance: it uses that one's allocator, if it has one.
Status instance_allocate(void *context, Datum *datum, Device device, DType dtype, int rank,
                         const int64_t *sizes, const int64_t *strides);
// The tensors have one layout and dtype. Between devices, it waits for the GPUs.
Status instance_copy_memory(const tenon_instance *instance, const TensorObject *to,
                            const TensorObject *from);
// As datum_deep_copy, with every tensor on `device`, or with NONE on its own.
Status instance_deep_copy(tenon_instance *instance, Datum *to, const Datum *from, Device device);

// ---- moves.c ----

// For the main model, once it has its methods: gives each the constants and defaults on its device.
// This unwinds.
void model_move_constants(tenon_model *model);
void model_release_weights(tenon_model *model);
// A copy of the state that the file has, on the model's device.
Status model_copy_state(const tenon_model *model, Datum *state);

// ---- seeds.c ----

// For a new instance. Each gets a different one, and the n-th gets the same in every process.
uint64_t first_seed(void);
Status take_seed(tenon_instance *instance, uint64_t *seed);
Status set_seed_registers(tenon_instance *instance, const Plan *plan);

// ---- execute.c ----

static inline int workspace_needed(const Plan *plan) {
    return (int)max_int(max_int(plan->sources.count, plan->registers.count),
                        max_int(plan->live_outs.count, plan->most_arguments));
}

static inline bool workspace_fits(const Workspace *workspace, const Plan *plan) {
    return workspace_needed(plan) < workspace->capacity;
}

Status workspace_reserve(Workspace *workspace, const Plan *plan);
void workspace_free(Workspace *workspace);
// After OUT_OF_RANGE, nothing that the caller can see has changed.
Status plan_execute(tenon_instance *instance, const Plan *plan);

// ---- launch.c ----

// The sources, registers and live-outs are in the workspace.
Status run_launches(tenon_instance *instance, const Plan *plan);

// ---- outputs.c ----

// Whether the buffers that the caller has supplied for results overlap nothing in the frame.
// Kernels may then store straight into them.
bool outputs_are_clear(const tenon_instance *instance);
// The caller's buffer, if the live-out can be made at its start. The buffers must be clear.
const Datum *direct_output(const tenon_instance *instance, const LiveOut *live_out);
// After a run: copies the results that were not made in their buffers.
Status fill_outputs(tenon_instance *instance);

// ---- host.c ----

// Whether steps may be handed to a host.
static inline bool instance_has_host(const tenon_instance *instance) {
    return !instance->model->graph->is_onnx && instance->host &&
           !instance->model->main->options.strict;
}

// Has the host run the step at which the plan ends.
Status run_on_host(tenon_instance *instance, const Plan *plan);
// After the host or a builtin has done a step: drops the inputs that no later step needs.
void release_inputs(tenon_instance *instance, int step);

// ---- builtin.c ----

// Runs the builtin at which the plan ends.
Status run_builtin(tenon_instance *instance, const Plan *plan);

// ---- mismatches.c ----

enum { MOST_PORTS_SHOWN = 8 }; // in one message

// For a call that has failed: adds the arguments that are unlike their ports to the message.
Status add_mismatches(tenon_instance *instance, Status status);

// ---- arguments.c ----

// Numbers get their declared types, unless `type` is NULL. A container is copied only if one in it
// has to change.
Status assign_argument(Datum *place, const Datum *argument, const Type *type);
