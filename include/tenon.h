/* Tenon: a fusing tensor compiler and runtime for PyTorch programs and ONNX files. This is the
 * whole public API.
 *
 *     tenon_model_load("model.pt2", NULL, &model);
 *     tenon_instance_create(model, &instance);
 *     tenon_value_set_tensor(tenon_instance_argument(instance, 0), TENON_FLOAT32, 2, sizes, NULL,
 *                            data, NULL, NULL);
 *     tenon_instance_run(instance);
 *     float *out = tenon_value_data(tenon_instance_result(instance, 0));
 *
 * A model is a program with its weights. An instance runs it, and holds one thread's arguments,
 * results and state. A kernel is one loop nest that Tenon has compiled, and a plan lists the
 * kernels for one set of shapes. The host is the program that embeds Tenon, which may run the
 * operators that Tenon lacks. docs/c.md has examples.
 *
 * These rules hold for every declaration whose own comment, or section, does not say otherwise.
 *
 * Errors: a function that can fail returns a tenon_status, and tenon_last_error says why.
 *
 * NULL: such a function gives TENON_ERROR_TYPE for a NULL that it needs, so a lookup's answer may
 * be passed straight on. The getters of values and ports take NULL too, as None or as unknown. No
 * other pointer that is passed in may be NULL.
 *
 * Ownership: what a `_create`, `_load` or `_parse` function makes is the caller's, to pass to its
 * `_destroy`; after a failure it is NULL. Any other pointer that Tenon gives is borrowed from the
 * object that was asked, and is not freed. Tenon keeps no pointer that is passed in.
 *
 * Threads: a model may be shared; an instance and its values belong to one thread at a time.
 * Functions that take no object may be called from any thread. A callback must return normally.
 *
 * Growth: types are opaque and enumerations only gain members, so give switches a default. */
#ifndef TENON_H
#define TENON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_API __attribute__((visibility("default")))
#define TENON_VERSION "0.1.0"

/* ---- Errors ---- */

typedef enum tenon_status {
    TENON_OK = 0,
    TENON_ERROR_SYNTAX = 1,        /* malformed Graph text or file */
    TENON_ERROR_TYPE = 2,          /* wrong number or kind of arguments; Python's TypeError */
    TENON_ERROR_INVALID = 3,       /* an operator refuses its operands; RuntimeError */
    TENON_ERROR_INDEX = 4,         /* an index or dimension is out of range; IndexError */
    TENON_ERROR_ZERO_DIVISION = 5, /* a number (not a tensor) is divided by zero */
    TENON_ERROR_UNSUPPORTED = 6,   /* valid, but neither Tenon nor a permitted fallback runs it */
    TENON_ERROR_HOST = 7,          /* one of the caller's callbacks failed */
    TENON_ERROR_IO = 8,
    TENON_ERROR_MEMORY = 9,
    TENON_ERROR_DEVICE = 10,   /* a GPU is missing, or its driver failed */
    TENON_ERROR_MISFIT = 11,   /* a Graph that was recorded from Python is not for these sizes */
    TENON_ERROR_MATRIX = 12,   /* a matrix is singular, or otherwise has no answer; LinAlgError */
    TENON_ERROR_CANCELLED = 13 /* a run was cancelled, or passed its time limit */
} tenon_status;

/* The message of this thread's latest failure. Valid until the thread's next call into Tenon. */
TENON_API const char *tenon_last_error(void);

/* Frees text that Tenon returned through a `char **`. NULL is allowed. */
TENON_API void tenon_text_free(char *text);

/* ---- Values: arguments, results and the operands of host operators ---- */

/* Numbered as PyTorch's ScalarType. */
typedef enum tenon_dtype {
    TENON_UINT8 = 0,
    TENON_INT8 = 1,
    TENON_INT16 = 2,
    TENON_INT32 = 3,
    TENON_INT64 = 4,
    TENON_FLOAT16 = 5,
    TENON_FLOAT32 = 6,
    TENON_FLOAT64 = 7,
    TENON_COMPLEX64 = 9, /* a real part and then an imaginary one, as C's `float complex` */
    TENON_COMPLEX128 = 10,
    TENON_BOOL = 11,
    TENON_BFLOAT16 = 15
} tenon_dtype;

/* A static "float32" and so on, and the bytes of one element. NULL and 0 for a dtype that Tenon
 * lacks. */
TENON_API const char *tenon_dtype_name(tenon_dtype dtype);
TENON_API size_t tenon_dtype_size(tenon_dtype dtype);

/* Where a tensor's memory is. CUDA devices are numbered as the driver numbers them, below 64. */
typedef int32_t tenon_device;
#define TENON_CPU 0
#define TENON_CUDA(index) (256 + (index))

typedef enum tenon_kind {
    TENON_KIND_NONE = 0,
    TENON_KIND_BOOL = 1,
    TENON_KIND_INT = 2,
    TENON_KIND_FLOAT = 3,
    TENON_KIND_STRING = 4,
    TENON_KIND_TENSOR = 5,
    TENON_KIND_LIST = 6,
    TENON_KIND_TUPLE = 7,
    TENON_KIND_OPAQUE = 8,  /* an object of the caller's, which only host operators can use */
    TENON_KIND_DICT = 9,    /* keys are strings or numbers, and keep their order */
    TENON_KIND_COMPLEX = 10 /* a number whose two items are floats: its real and imaginary parts */
} tenon_kind;

/* A place that holds one value. It belongs to the instance, host call or list that gave it out.
 * Setting it drops what it held; a setter that fails leaves it, and any handle, as they were.
 * Strings, tensors and containers are counted objects, and the counts are not atomic: all the
 * places that hold one object, or views of it, belong to one thread at a time. A model's weights,
 * defaults and constants are not counted, so any thread may read or assign from them. */
typedef struct tenon_value tenon_value;

/* Called once when Tenon no longer needs a handle, on the thread that drops its last holder. */
typedef void (*tenon_release_fn)(void *handle);

/* A place of the caller's own, holding None. Destroying NULL is allowed. */
TENON_API tenon_status tenon_value_create(tenon_value **value);
TENON_API void tenon_value_destroy(tenon_value *value);

/* These hold a plain number or nothing, and fail only for NULL. */
TENON_API tenon_status tenon_value_set_none(tenon_value *value);
TENON_API tenon_status tenon_value_set_bool(tenon_value *value, bool truth);
TENON_API tenon_status tenon_value_set_int(tenon_value *value, int64_t number);
TENON_API tenon_status tenon_value_set_float(tenon_value *value, double number);
/* tenon_value_item gives the two parts again. */
TENON_API tenon_status tenon_value_set_complex(tenon_value *value, double real, double imaginary);
/* Copies the text. */
TENON_API tenon_status tenon_value_set_string(tenon_value *value, const char *text, size_t length);
/* Describes the caller's CPU memory, which is not copied and must outlive every value that views
 * it. `data` is the first element. Strides count elements and are not negative; NULL means
 * row-major. `handle` and `release` may be NULL. A dtype, rank or stride that Tenon lacks gives
 * TENON_ERROR_UNSUPPORTED: pass such a tensor as opaque. */
TENON_API tenon_status tenon_value_set_tensor(tenon_value *value, tenon_dtype dtype, int rank,
                                              const int64_t *sizes, const int64_t *strides,
                                              void *data, void *handle, tenon_release_fn release);
/* Says where the memory is that tenon_value_set_tensor has just described. On a GPU it must belong
 * to the device's primary context, as that from cudaMalloc does. */
TENON_API tenon_status tenon_value_set_device(tenon_value *tensor, tenon_device device);
/* A new, uninitialised tensor in Tenon's memory, on the CPU. Strides are as above. */
TENON_API tenon_status tenon_value_set_empty(tenon_value *value, tenon_dtype dtype, int rank,
                                             const int64_t *sizes, const int64_t *strides);
/* A list or tuple of `count` Nones, to be filled through tenon_value_item. */
TENON_API tenon_status tenon_value_set_list(tenon_value *value, size_t count);
TENON_API tenon_status tenon_value_set_tuple(tenon_value *value, size_t count);
/* A dict of `count` entries, to be filled through tenon_value_key and tenon_value_item. */
TENON_API tenon_status tenon_value_set_dict(tenon_value *value, size_t count);
/* `release` (may be NULL) gets the handle when no value holds it any more. */
TENON_API tenon_status tenon_value_set_opaque(tenon_value *value, void *handle,
                                              tenon_release_fn release);
/* Makes `value` hold the same object as `other`. This keeps a result past the next run. */
TENON_API tenon_status tenon_value_assign(tenon_value *value, const tenon_value *other);
/* Makes `value` hold a copy of `other`, which may be the same place, with all its tensors in
 * Tenon's memory on `device`. This waits for all the work of the GPUs that it touches, and so does
 * freeing a copy on one. It may fail with what a kernel has found, as tenon_synchronize does. */
TENON_API tenon_status tenon_value_copy(tenon_value *value, const tenon_value *other,
                                        tenon_device device);

/* The caller's own allocator. It must call tenon_value_set_tensor on `tensor` with exactly this
 * layout, and for a GPU tenon_value_set_device too. A GPU's memory is aligned to 256 bytes. */
typedef tenon_status (*tenon_allocate_fn)(void *context, tenon_value *tensor, tenon_device device,
                                          tenon_dtype dtype, int rank, const int64_t *sizes,
                                          const int64_t *strides);

/* A getter applied to another kind of value returns zero or NULL. Pointers live as long as the
 * value holds the object. */
TENON_API tenon_kind tenon_value_kind(const tenon_value *value);
TENON_API bool tenon_value_bool(const tenon_value *value);
TENON_API int64_t tenon_value_int(const tenon_value *value);
TENON_API double tenon_value_float(const tenon_value *value);
TENON_API const char *tenon_value_string(const tenon_value *value);
/* The items of a list, tuple or dict, the bytes of a string or the elements of a tensor. */
TENON_API size_t tenon_value_count(const tenon_value *value);
/* A place within a container, which owns it; NULL past the end. A dict's items are its values. */
TENON_API tenon_value *tenon_value_item(const tenon_value *value, size_t index);
TENON_API tenon_value *tenon_value_key(const tenon_value *dict, size_t index);
/* A tensor's layout, and its first element. Strides count elements; they need not be row-major. */
TENON_API tenon_dtype tenon_value_dtype(const tenon_value *value);
TENON_API int tenon_value_rank(const tenon_value *value);
TENON_API const int64_t *tenon_value_sizes(const tenon_value *value);
TENON_API const int64_t *tenon_value_strides(const tenon_value *value);
TENON_API void *tenon_value_data(const tenon_value *value);
TENON_API tenon_device tenon_value_device(const tenon_value *value);
/* The handle of an opaque value, or of the tensor whose memory this one uses. NULL for Tenon's own
 * memory, such as a constant in the Graph's text, which must not be written. */
TENON_API void *tenon_value_handle(const tenon_value *value);
/* Whether Tenon made this tensor as a view of the handle's tensor. If so, `offset` (may be NULL)
 * receives the distance between their first elements, in elements. One of the two may be complex
 * and the other its real parts, as view_as_real makes them; the distance is then in real elements.
 */
TENON_API bool tenon_value_is_view(const tenon_value *value, int64_t *offset);
/* Whether it is a tensor that belongs to a model, such as a weight, or a view of one. Its elements
 * then stay where they are, unchanged, until the model is destroyed. */
TENON_API bool tenon_value_is_constant(const tenon_value *value);
/* Whether Tenon has written to the tensor's memory since the tensor was set. */
TENON_API bool tenon_value_was_written(const tenon_value *value);

/* NumPy's .npy files. Loading gives a tensor in Tenon's memory. NumPy has no bfloat16, so it is
 * saved as float32. Only a tensor on the CPU can be saved. */
TENON_API tenon_status tenon_value_load_npy(tenon_value *value, const char *path);
TENON_API tenon_status tenon_value_save_npy(const tenon_value *value, const char *path);
/* Loads a .npy, .npz or safetensors file, whichever the content is. The first gives a tensor. The
 * others give a dict of their tensors by name, or if `name` is not NULL, that tensor alone. A name
 * that the file lacks is TENON_ERROR_INDEX. */
TENON_API tenon_status tenon_value_load_tensors(tenon_value *value, const char *path,
                                                const char *name);

/* ---- Options ---- */

/* A model copies its options, so they may be destroyed once it is made. Threads may share them
 * while none sets one. */
typedef struct tenon_options tenon_options;

typedef enum tenon_option {
    TENON_OPTION_STRICT = 0,        /* 1: fail rather than fall back to the host or interpreter */
    TENON_OPTION_FUSE = 1,          /* 0: one kernel for each operator. Default 1 */
    TENON_OPTION_INTERPRET = 2,     /* 1: use the interpreter, as TENON_TARGET=interpreter does */
    TENON_OPTION_DEFAULT_DTYPE = 3, /* the dtype of an int divided by an int. Default float32 */
    /* How many shapes each kernel is compiled for exactly. From then on it is widened: the sizes
     * that have differed become its arguments. With 0, all sizes are arguments from the start.
     * Default TENON_EXACT_SHAPES, or else 2 */
    TENON_OPTION_EXACT_SHAPES = 4,
    TENON_OPTION_PLAN_LIMIT = 5, /* plans kept for each stretch of a graph. Default 512 */
    /* 0: weights and other constants are read in each run as they are. Nothing is folded or packed,
     * and no convolution takes Winograd's form. Default 1 */
    TENON_OPTION_FREEZE = 6,
    /* 1: tenon_model_load maps the file in place of copying it, so that processes share its memory.
     * The file must then not be rewritten while the model lives. */
    TENON_OPTION_MAP_FILE = 7,
    /* The tenon_device for the weights and the state. It also takes the place of the devices that
     * exporting or tracing has written into a file. Default the CPU */
    TENON_OPTION_DEVICE = 8,
    TENON_OPTION_PRECISION = 9, /* a tenon_precision */
    /* 1: load a scripted model as if eval() had been called before it was saved. If that leaves it
     * TENON_TRAINING_FIXED, there is a warning. */
    TENON_OPTION_EVAL = 10,
    /* How many threads of Tenon's own pool run this model's kernels, whatever the process's
     * settings are. Default 0, which follows those */
    TENON_OPTION_THREADS = 11
} tenon_option;

/* How far the float32 factors of matrix products, convolutions, attention and recurrent layers may
 * be rounded. Sums and results stay float32. */
typedef enum tenon_precision {
    TENON_PRECISION_BY_MODES = 0, /* as each instance's tenon_modes say. This is the default */
    TENON_PRECISION_HIGHEST = 1,  /* not at all */
    TENON_PRECISION_HIGH = 2,     /* to TF32 on a GPU */
    TENON_PRECISION_MEDIUM = 3    /* to TF32 on a GPU, and to bfloat16 on the CPU */
} tenon_precision;

/* New options have the defaults. Destroying NULL is allowed. */
TENON_API tenon_status tenon_options_create(tenon_options **options);
TENON_API void tenon_options_destroy(tenon_options *options);
/* Fails for an unknown option or precision, a default dtype that is not a float, or a count that is
 * too low. */
TENON_API tenon_status tenon_options_set(tenon_options *options, tenon_option option,
                                         int64_t value);
/* Whether the custom operator `name`, such as "my::op", neither writes this operand nor returns a
 * view of it. `keyword` is the operand's name if it is given by one, or else NULL. */
typedef bool (*tenon_reads_fn)(void *context, const char *name, size_t position,
                               const char *keyword);
/* A file does not say what a custom operator writes, so a weight that it gives to one becomes
 * state, which each instance copies. The weight stays a constant if `only_reads` returns true for
 * that operand. `only_reads` is called only while a model is loaded. */
TENON_API void tenon_options_set_only_reads(tenon_options *options, tenon_reads_fn only_reads,
                                            void *context);
/* Has `allocate` supply the memory of the weights that go to a GPU, so that host operators get them
 * with a handle. It is called only while a model is loaded. Nobody may write the weights. */
TENON_API void tenon_options_set_allocator(tenon_options *options, tenon_allocate_fn allocate,
                                           void *context);

/* ---- Models ---- */

/* Threads may describe a model, make instances of it and run them, all at once. No other thread may
 * use the model or its methods while it is destroyed, or during a call that must come before its
 * first instance. */
typedef struct tenon_model tenon_model;

/* Reads Graph text. `name` starts error messages; it and `options` may be NULL. Nothing is compiled
 * until a run shows the shapes. The model keeps none of the arguments. */
TENON_API tenon_status tenon_model_parse(const char *text, size_t length, const char *name,
                                         const tenon_options *options, tenon_model **model);
/* Opens Graph text, or a .pt2, TorchScript or ONNX file, whichever the content is. The model has a
 * copy, so the file may then change or go, unless TENON_OPTION_MAP_FILE is set. ONNX's external
 * data is always mapped. */
TENON_API tenon_status tenon_model_load(const char *path, const tenon_options *options,
                                        tenon_model **model);
/* The same from memory, which is not copied: it must stay as it is until the model is destroyed. */
TENON_API tenon_status tenon_model_load_memory(const void *data, size_t length, const char *name,
                                               const tenon_options *options, tenon_model **model);
/* The bytes that tenon_model_load read, which live as long as the model. NULL for a model that was
 * made in another way, or if memory runs out. Tenon usually frees a weight's bytes once it has
 * packed them for a kernel. After this call the whole file stays in memory. */
TENON_API const void *tenon_model_file_content(const tenon_model *model, size_t *length);
/* Copies those bytes instead, which costs the model no memory. Their number may be 0. */
TENON_API size_t tenon_model_file_size(const tenon_model *model);
TENON_API tenon_status tenon_model_copy_file(const tenon_model *model, void *buffer);
/* Fails with TENON_ERROR_IO if a file that the model has mapped has been rewritten in place,
 * so that the weights are gone. Making, copying and running an instance begin with this; call it
 * before you read a weight yourself. Nothing protects a run during which the file is rewritten. */
TENON_API tenon_status tenon_model_check_file(const tenon_model *model);
/* Destroy the model's instances, and values that hold its constants, first. NULL is allowed. */
TENON_API void tenon_model_destroy(tenon_model *model);

/* Makes an input a constant, so that what depends only on constants is computed once, and weights
 * are packed once. The tensor is not copied: its elements must not change, and the model holds it
 * until it is destroyed. Its argument is then ignored, a run that would write to it fails, and
 * results and host operators still see its handle. Call this before the model's first instance. */
TENON_API tenon_status tenon_model_freeze_input(tenon_model *model, size_t input,
                                                const tenon_value *tensor);
/* Models that freeze the same memory would each fold and pack it. This makes `model` share one copy
 * with `other`, and with all that already share with `other`. Their shapes then count together
 * towards TENON_OPTION_EXACT_SHAPES. They may be destroyed in any order. Call this before `model`'s
 * first instance; `other` may be in use. */
TENON_API tenon_status tenon_model_share_constants(tenon_model *model, const tenon_model *other);
/* Has the model take its kernels from a file that tenon_bundle_save wrote, where it can. The file
 * is code: name only one that you trust. One from another build of Tenon, for another CPU or for
 * another model is not used. That is TENON_ERROR_UNSUPPORTED for a strict model, and otherwise a
 * warning. Call this before the model's first instance. */
TENON_API tenon_status tenon_model_use_bundle(tenon_model *model, const char *path);
/* The same from memory, which is copied. `name` starts messages. */
TENON_API tenon_status tenon_model_use_bundle_memory(tenon_model *model, const void *data,
                                                     size_t length, const char *name);
/* Drops the plans of all the model's methods, and with them its packed weights, except for those
 * that an instance holds, that a CUDA graph has captured, or that have replaced their originals.
 * Any thread may call this, even while others run the model. */
TENON_API void tenon_model_trim(tenon_model *model);

/* Each method of a file is a model, and the one that loading gives is `forward` (or else the
 * first). The others belong to it: they live as long as it does, and destroying one does nothing.
 * These functions take any of them. An index out of range, or an unknown name, gives NULL. */
TENON_API size_t tenon_model_method_count(const tenon_model *model);
TENON_API tenon_model *tenon_model_method(const tenon_model *model, size_t index);
TENON_API tenon_model *tenon_model_find_method(const tenon_model *model, const char *name);
/* "forward". It lives as long as the model, as does the format. */
TENON_API const char *tenon_model_method_name(const tenon_model *model);
/* "Graph text", "torch.export 8.20", "TorchScript 10", "ONNX opset 17" */
TENON_API const char *tenon_model_format(const tenon_model *model);

typedef enum tenon_training {
    TENON_TRAINING_OFF = 0,
    TENON_TRAINING_SAVED = 1, /* scripted, and in training mode, which TENON_OPTION_EVAL ends */
    /* Dropout, or the updating of running statistics, is written into the program, as by tracing or
     * exporting in training mode. No option changes that. */
    TENON_TRAINING_FIXED = 2
} tenon_training;

/* Whether the file's methods work as in training. */
TENON_API tenon_status tenon_model_training(const tenon_model *model, tenon_training *training);

/* The file's tensors as saved, on the CPU. They live as long as the model, and must not be written.
 * One that is asked for stays in memory beside its packed copy. If it has to be unpacked first, and
 * memory runs out, the result is NULL. An ONNX file's may lie at any address, aligned or not. */
TENON_API size_t tenon_model_weight_count(const tenon_model *model);
TENON_API size_t tenon_model_weight_elements(const tenon_model *model); /* of all together */
TENON_API const char *tenon_model_weight_name(const tenon_model *model, size_t index);
TENON_API const tenon_value *tenon_model_weight(const tenon_model *model, size_t index);

/* Strings live as long as the model. An index out of range gives NULL or -1. */
TENON_API size_t tenon_model_input_count(const tenon_model *model);
TENON_API const char *tenon_model_input_name(const tenon_model *model, size_t input);
/* The type as Graph text spells it: "Tensor", "Float(4, 8)", "int", "Tensor[]". */
TENON_API const char *tenon_model_input_type(const tenon_model *model, size_t input);
/* The input's default value, or NULL if it has none. */
TENON_API const tenon_value *tenon_model_input_default(const tenon_model *model, size_t input);
/* If the input's type has a dtype and every size, gives those and returns the rank; otherwise
 * returns -1. They record one example call, and do not themselves restrict a run's arguments. */
TENON_API int tenon_model_input_example(const tenon_model *model, size_t input, tenon_dtype *dtype,
                                        const int64_t **sizes);
/* The argument that the model was exported with, or NULL if the file does not say: its containers,
 * keys and numbers, and tensors that have a dtype and sizes but no data. */
TENON_API const tenon_value *tenon_model_input_outline(const tenon_model *model, size_t input);
/* How many results a run has. Each may be a container, whose contents the ports describe. */
TENON_API size_t tenon_model_output_count(const tenon_model *model);
/* Whether the method reads or changes the state that each instance has. */
TENON_API bool tenon_model_uses_state(const tenon_model *model);
/* The distinct operators of the method, in order of first use, and whether Tenon has each. Names
 * live as long as the model; an index out of range gives NULL. */
TENON_API size_t tenon_model_operator_count(const tenon_model *model);
TENON_API const char *tenon_model_operator_name(const tenon_model *model, size_t index);
TENON_API bool tenon_has_operator(const char *name);
/* The model as Graph text. Free it with tenon_text_free. */
TENON_API tenon_status tenon_model_print(const tenon_model *model, char **text);

/* A port describes one tensor or number among a method's inputs or outputs, before any run. Where
 * the file tells what a container holds, each of its items has a port, with a name such as
 * "batch.ids" or "past.0". A result's keys or fields are their own names, and other results are
 * called "output", or "output.0" and so on. A port and its strings live as long as the model. */
typedef struct tenon_port tenon_port;

/* In order, and NULL after the last or for an unknown name. If the file has only an example of the
 * inputs, the first question about an output traces that, as tenon_instance_check does. */
TENON_API const tenon_port *tenon_model_input_port(const tenon_model *model, size_t index);
TENON_API const tenon_port *tenon_model_output_port(const tenon_model *model, size_t index);
TENON_API const tenon_port *tenon_model_find_input(const tenon_model *model, const char *name);
TENON_API const tenon_port *tenon_model_find_output(const tenon_model *model, const char *name);

/* These take NULL as a port of which nothing is known. */
TENON_API const char *tenon_port_name(const tenon_port *port);
/* The index of the argument or the result that it is, or that holds it. */
TENON_API size_t tenon_port_position(const tenon_port *port);
/* TENON_KIND_OPAQUE if that is open, as for an optional tensor. */
TENON_API tenon_kind tenon_port_kind(const tenon_port *port);
/* As the format spells it: "Tensor", "int[]", "seq(tensor(int64))". ONNX may leave it empty. */
TENON_API const char *tenon_port_type(const tenon_port *port);
/* The value of an input that is not set, or of an output that is a constant; or NULL. */
TENON_API const tenon_value *tenon_port_default(const tenon_port *port);
/* False if the dtype is not known. */
TENON_API bool tenon_port_dtype(const tenon_port *port, tenon_dtype *dtype);
/* -1 for a rank or a size that is open. Such a size may have a name, such as "batch" or "2*s0", and
 * equal names mean equal sizes. Its range includes both ends, and is at most 0 to INT64_MAX. */
TENON_API int tenon_port_rank(const tenon_port *port);
TENON_API int64_t tenon_port_size(const tenon_port *port, int dim);
TENON_API const char *tenon_port_size_name(const tenon_port *port, int dim);
TENON_API int64_t tenon_port_least_size(const tenon_port *port, int dim);
TENON_API int64_t tenon_port_most_size(const tenon_port *port, int dim);
/* Whether the dtype and sizes are only those of one call, as in traced TorchScript and Graph text,
 * so that others may run too. The range of each size is then open. */
TENON_API bool tenon_port_is_example(const tenon_port *port);
/* "ids : int64[s0: 1..64, 128]". Free it with tenon_text_free. */
TENON_API tenon_status tenon_port_print(const tenon_port *port, char **text);

typedef enum tenon_metadata {
    /* Those that are set of "producer_name", "producer_version", "domain", "model_version",
     * "doc_string", "graph_name" and "graph_doc_string" */
    TENON_METADATA_STANDARD = 0,
    TENON_METADATA_CUSTOM = 1 /* with the author's own keys */
} tenon_metadata;

/* Gives the value of an entry of the file's metadata, and sets its key. NULL after the last. */
TENON_API const char *tenon_model_metadata(const tenon_model *model, tenon_metadata kind,
                                           size_t index, const char **key);
/* The name of one of the `extra_files` that were saved with the model. NULL after the last. */
TENON_API const char *tenon_model_extra_file_name(const tenon_model *model, size_t index);
/* Its bytes, which are followed by a NUL and live as long as the model. */
TENON_API tenon_status tenon_model_extra_file(const tenon_model *model, const char *name,
                                              const char **data, size_t *length);
/* The path of one of the files that hold an ONNX model's external data. NULL after the last. */
TENON_API const char *tenon_model_data_file(const tenon_model *model, size_t index);

/* Whether a call would run with no host, as far as a check could tell. */
typedef enum tenon_verdict {
    TENON_VERDICT_UNKNOWN = 0,
    TENON_VERDICT_RUNS = 1, /* unless a kernel finds a bad value, such as an index out of range */
    TENON_VERDICT_FAILS = 2,
    /* The same, had the kernels on the way given zeros. Real values may lead elsewhere. */
    TENON_VERDICT_PROBABLY_RUNS = 3,
    TENON_VERDICT_PROBABLY_FAILS = 4
} tenon_verdict;

/* Gives a line for each operator, or form of one, that the method has and that Tenon could not run
 * on any arguments. The verdict is FAILS if every call reaches one, and otherwise UNKNOWN: see
 * tenon_instance_check. Free the text with tenon_text_free. */
TENON_API tenon_status tenon_model_check(const tenon_model *model, tenon_verdict *verdict,
                                         char **text);

/* ---- Instances ---- */

/* One thread at a time may use an instance, which its model must outlive. Set its callbacks between
 * runs: they are called on the thread that runs it, and each `context` must outlive those runs. */
typedef struct tenon_instance tenon_instance;

/* An instance has its own copy of whatever the module's methods change, as it was saved. */
TENON_API tenon_status tenon_instance_create(tenon_model *model, tenon_instance **instance);
/* Drops its arguments, results, buffers and state. NULL is allowed. */
TENON_API void tenon_instance_destroy(tenon_instance *instance);
/* Frees its working memory and lets go of the plans that it used last, and so do the instances of
 * its other methods. During a run it does nothing. */
TENON_API void tenon_instance_trim(tenon_instance *instance);
/* Gives the instance that runs another method on the same state. It has its own arguments, results
 * and callbacks. It is made when first asked for, and belongs to the one that tenon_instance_create
 * made: destroying it does nothing, and they are all for one thread at a time. */
TENON_API tenon_status tenon_instance_method(tenon_instance *instance, const char *name,
                                             tenon_instance **method);

/* The state: a list of all that the methods change, or None. Between runs, a tensor in it may be
 * set to another with the same dtype. It lives as long as the instance. */
TENON_API tenon_value *tenon_instance_state(tenon_instance *instance);
/* Replaces the state by a copy of `other`'s, in memory from the instance's allocator. `other` is an
 * instance of the same file that is not running, and may be this one. */
TENON_API tenon_status tenon_instance_copy_state(tenon_instance *instance,
                                                 const tenon_instance *other);

/* Where to set an input, or NULL if there is no such input. It stays set between runs, and lives
 * as long as the instance. A method that keeps a tensor in its state holds it after the run. */
TENON_API tenon_value *tenon_instance_argument(tenon_instance *instance, size_t input);
/* The same by the name of a port, or of a container of ports. It makes the containers around the
 * place, unless they are there, and the place lasts until one of those is set. */
TENON_API tenon_value *tenon_instance_input(tenon_instance *instance, const char *name);
/* Runs the model, compiling first if the arguments' types, sizes or strides are new. A run that
 * fails may have written to arguments, buffers and state. A callback cannot run it again. */
TENON_API tenon_status tenon_instance_run(tenon_instance *instance);
/* An output of the latest run, or NULL. It is dropped by the next run, or by setting it to None. */
TENON_API tenon_value *tenon_instance_result(tenon_instance *instance, size_t output);
/* The same by the name of a port, or of a container of ports. */
TENON_API tenon_value *tenon_instance_output(tenon_instance *instance, const char *name);

/* Has each later run leave a result in the caller's tensor, which must have its dtype. The index
 * counts the tensors of all outputs in order, those within containers too. The tensor has the
 * result's sizes; or it is row-major and larger, in each dimension or as a vector, and the result
 * is then row-major at its start. Kernels write straight into it if it has the result's strides and
 * overlaps no argument; otherwise the result is copied there, which on a GPU needs both to be dense
 * with the same strides. Buffers must not overlap each other. The instance holds the tensor until
 * NULL or None takes its place. */
TENON_API tenon_status tenon_instance_set_output(tenon_instance *instance, size_t index,
                                                 const tenon_value *tensor);

/* Makes the instance's present run, or else its next one, end with TENON_ERROR_CANCELLED. Any
 * thread may call this, and so may a signal's handler. The run ends before its next kernel or its
 * loop's next turn, as one that fails does, and the instance stays usable. Its other methods count
 * too. */
TENON_API void tenon_instance_cancel(tenon_instance *instance);
/* Withdraws a cancellation that came too late for the run that it was meant for. */
TENON_API void tenon_instance_uncancel(tenon_instance *instance);
/* Cancels each later run that long after it began. Compiling counts, but is never cut short, so a
 * repeated call gets further. 0, the default, is no limit. */
TENON_API tenon_status tenon_instance_set_time_limit(tenon_instance *instance, double seconds);
/* Whether to cancel the run. It is asked before each kernel and each turn, so it must be quick. */
typedef bool (*tenon_cancel_fn)(void *context);
/* NULL stops the asking. */
TENON_API void tenon_instance_set_canceller(tenon_instance *instance, tenon_cancel_fn cancels,
                                            void *context);

/* Join any of these with |. */
typedef unsigned tenon_detail;
enum {
    TENON_DETAIL_GROUPS = 0,  /* kernels, bytes saved, why fusion stopped, host operators */
    TENON_DETAIL_KERNELS = 1, /* each kernel's Kernel IR too */
    TENON_DETAIL_CODE = 2,    /* its assembly or CUDA source too */
    TENON_DETAIL_PICTURE = 4  /* the text is a Graphviz graph, with the rest as its tooltips */
};

/* Runs the model as tenon_instance_run does, and gives a report of what was fused. Free the text
 * with tenon_text_free. */
TENON_API tenon_status tenon_instance_explain(tenon_instance *instance, tenon_detail detail,
                                              char **text);

/* Traces a call with the instance's arguments and state, but changes neither, and compiles and runs
 * no kernel. It gives up after a few seconds. The text has lines that explain any verdict but RUNS.
 * Free it with tenon_text_free. */
TENON_API tenon_status tenon_instance_check(tenon_instance *instance, tenon_verdict *verdict,
                                            char **text);

/* Has `allocate` supply the memory of results and of host operators' arguments, and on a GPU
 * working memory too. That is released while kernels that use it are still queued, so it may be
 * reused only in their stream's order. NULL restores Tenon's own allocator. */
TENON_API void tenon_instance_set_allocator(tenon_instance *instance, tenon_allocate_fn allocate,
                                            void *context);

/* A run queues its work for a GPU on a stream, which is a CUstream or cudaStream_t, and returns
 * without waiting. The default is NULL, the legacy stream. A stream must outlive the results that
 * Tenon's own allocator made in it. */
TENON_API tenon_status tenon_instance_set_stream(tenon_instance *instance, tenon_device device,
                                                 void *stream);
/* Gives the stream for a device, each time that a run needs it. */
typedef tenon_status (*tenon_stream_fn)(void *context, tenon_device device, void **stream);
/* Takes the place of the streams that were set, until it is NULL. */
TENON_API void tenon_instance_set_stream_finder(tenon_instance *instance, tenon_stream_fn find,
                                                void *context);

/* What may be given up for speed. Join any of them with |. TENON_OPTION_PRECISION overrides those
 * that round. */
typedef unsigned tenon_modes;
enum {
    /* On a GPU: */
    TENON_MODE_DETERMINISTIC = 1, /* equal calls give equal bits, even if a scatter is then slow */
    TENON_MODE_TF32_PRODUCTS = 2, /* float32 factors may be rounded to 10 bits of mantissa */
    TENON_MODE_TF32_CONVOLUTIONS = 4, /* the same in convolutions and recurrent layers */
    /* On the CPU: */
    TENON_MODE_BFLOAT16_PRODUCTS = 8,      /* float32 factors may be rounded to bfloat16 */
    TENON_MODE_BFLOAT16_CONVOLUTIONS = 16, /* the same in convolutions */
    TENON_MODE_BFLOAT16_RECURRENT = 32     /* the same in recurrent layers */
};

/* For the instance's later runs. The default is none of them. */
TENON_API void tenon_instance_set_modes(tenon_instance *instance, tenon_modes modes);
/* Gives those of the `wanted` modes that are on, in each run that may depend on them. */
typedef tenon_status (*tenon_modes_fn)(void *context, tenon_modes wanted, tenon_modes *modes);
/* Takes the place of the modes that were set, until it is NULL. */
TENON_API void tenon_instance_set_mode_finder(tenon_instance *instance, tenon_modes_fn find,
                                              void *context);

/* Starts the random numbers of the instance, and of its other methods, again from this seed. They
 * do not depend on the number of threads, but may change between releases. Without this, each
 * instance of a process has a different fixed seed. */
TENON_API void tenon_instance_set_seed(tenon_instance *instance, uint64_t seed);
/* Gives 64 random bits, whenever a run is about to draw random numbers. */
typedef tenon_status (*tenon_seed_fn)(void *context, uint64_t *seed);
/* Takes the place of the instance's own seed, until it is NULL. */
TENON_API void tenon_instance_set_seeder(tenon_instance *instance, tenon_seed_fn seed,
                                         void *context);

/* One node that Tenon cannot run. It and its values are valid only during the callback, and on its
 * thread. Keep a value with tenon_value_assign. */
typedef struct tenon_host_call tenon_host_call;

/* Runs the node and sets each of its results. Return TENON_ERROR_UNSUPPORTED to decline; any other
 * failure ends the run with TENON_ERROR_HOST. */
typedef tenon_status (*tenon_host_fn)(void *context, tenon_host_call *call);
/* Gives `host` the nodes that Tenon cannot run, unless the model is strict. NULL stops that. */
TENON_API void tenon_instance_set_host(tenon_instance *instance, tenon_host_fn host, void *context);
/* Has `run` do every node with this name, such as "my::op", in all the model's methods, even under
 * TENON_OPTION_STRICT. Any thread that runs an instance calls it, so `context` must bear that and
 * outlive the model. A name that the model does not use is no error. Call this before the model's
 * first instance. */
TENON_API tenon_status tenon_model_register_operator(tenon_model *model, const char *name,
                                                     tenon_host_fn run, void *context);

/* "aten::linalg_inv" */
TENON_API const char *tenon_host_call_operator(const tenon_host_call *call);
/* A number that names the node within its model, for the host's own caches. */
TENON_API size_t tenon_host_call_node(const tenon_host_call *call);
/* The node's `[name=value]`, or NULL. Front ends give the "overload" this way, and the "keywords":
 * the names of the last arguments, with spaces between them, if those were given by name. */
TENON_API const tenon_value *tenon_host_call_attribute(const tenon_host_call *call,
                                                       const char *name);
/* The node's operands, and the places for its results, which start as None. NULL past the end. */
TENON_API size_t tenon_host_call_argument_count(const tenon_host_call *call);
TENON_API tenon_value *tenon_host_call_argument(tenon_host_call *call, size_t index);
TENON_API size_t tenon_host_call_result_count(const tenon_host_call *call);
TENON_API tenon_value *tenon_host_call_result(tenon_host_call *call, size_t index);
/* Tells Tenon the new layout of an argument, or of an item of one, that the operator resized in
 * place. This fails if the memory moved while the model still needs another view of it; the
 * callback must then fail too. */
TENON_API tenon_status tenon_host_call_update_tensor(tenon_host_call *call, tenon_value *argument,
                                                     int rank, const int64_t *sizes,
                                                     const int64_t *strides, void *data);

/* ---- Bundles: a model's kernels, compiled ahead of time ---- */

/* It belongs to one thread at a time, and its model must outlive it. Destroying NULL is allowed. */
typedef struct tenon_bundle tenon_bundle;

TENON_API tenon_status tenon_bundle_create(const tenon_model *model, tenon_bundle **bundle);
TENON_API void tenon_bundle_destroy(tenon_bundle *bundle);
/* "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64"; or with dot instructions, "x86-64-v3-vnni",
 * "x86-64-v4-vnni", "x86-64-v4-bf16", "x86-64-v4-amx", "aarch64-dotprod" or "aarch64-i8mm". Add
 * them before the first call; with none, the bundle is for this CPU's. */
TENON_API tenon_status tenon_bundle_add_cpu(tenon_bundle *bundle, const char *level);
/* Compiles the kernels that a run of the instance would need, and a widened form of each for other
 * sizes. The instance may be of any of the model's methods. It runs as far as is needed to find the
 * kernels, which is to the end if it uses state, and leaves no results. */
TENON_API tenon_status tenon_bundle_add_call(tenon_bundle *bundle, tenon_instance *instance);
/* Replaces the file whole, or not at all. */
TENON_API tenon_status tenon_bundle_save(tenon_bundle *bundle, const char *path);

/* ---- Timing ---- */

/* One launch of a kernel, or one host operator. It is valid only during the callback. */
typedef struct tenon_event tenon_event;
typedef enum tenon_moment { TENON_MOMENT_BEGIN = 0, TENON_MOMENT_END = 1 } tenon_moment;

/* Called on the thread that runs the instance. An event that fails still gets its END. */
typedef void (*tenon_observe_fn)(void *context, const tenon_event *event, tenon_moment moment);
/* NULL stops observing. Set this, and the profile, between runs. */
TENON_API void tenon_instance_set_observer(tenon_instance *instance, tenon_observe_fn observe,
                                           void *context);
/* "fused_mul_add", or a host operator's "aten::sort". It lives as long as the model. */
TENON_API const char *tenon_event_name(const tenon_event *event);
/* False for a kernel. */
TENON_API bool tenon_event_is_host(const tenon_event *event);

/* Sums the times of events. It may serve the instances of several models, one run at a time, and
 * outlive them. Destroying NULL is allowed. */
typedef struct tenon_profile tenon_profile;

/* A new profile is empty. It and its rows belong to one thread at a time. */
TENON_API tenon_status tenon_profile_create(tenon_profile **profile);
TENON_API void tenon_profile_destroy(tenon_profile *profile);
/* Adds the instance's later runs to the profile, which must outlive them. NULL stops that. */
TENON_API void tenon_instance_set_profile(tenon_instance *instance, tenon_profile *profile);
/* The time of whole runs. It includes any compiling, so run once before you set the profile. */
TENON_API double tenon_profile_seconds(const tenon_profile *profile);
/* Both groupings as tables, divided by `calls`. Free the text with tenon_text_free. */
TENON_API tenon_status tenon_profile_print(tenon_profile *profile, int64_t calls, char **text);

typedef enum tenon_grouping {
    TENON_BY_KERNEL = 0,  /* a row for each kernel or host operator, at each place in the model */
    TENON_BY_OPERATOR = 1 /* their sums for each kind of operator, with the host's apart */
} tenon_grouping;

/* A row and its strings live as long as the profile. */
typedef struct tenon_row tenon_row;

/* Slowest first, and NULL after the last. */
TENON_API const tenon_row *tenon_profile_row(tenon_profile *profile, tenon_grouping grouping,
                                             size_t index);
/* An event's name, or in a sum the kind of operator. */
TENON_API const char *tenon_row_name(const tenon_row *row);
/* A kernel counts as the operator with most of its arithmetic. The place is that operator's, such
 * as "model.py:12:0"; in a sum it is "". */
TENON_API const char *tenon_row_operator(const tenon_row *row);
TENON_API const char *tenon_row_place(const tenon_row *row);
/* False for kernels. */
TENON_API bool tenon_row_is_host(const tenon_row *row);
/* The number of events, and their time together. */
TENON_API int64_t tenon_row_count(const tenon_row *row);
TENON_API double tenon_row_seconds(const tenon_row *row);

/* ---- Rewriting ---- */

/* One match of a pattern. It, and all that it gives, is valid only during the filter, which runs on
 * the thread that called tenon_rewrite. */
typedef struct tenon_match tenon_match;
typedef bool (*tenon_filter_fn)(void *context, const tenon_match *match);

/* The pattern's values: each one's name (without the %), the name and type of what it matched, and
 * the constant that it matched, or NULL where that is known only at run time. */
TENON_API size_t tenon_match_count(const tenon_match *match);
TENON_API const char *tenon_match_name(const tenon_match *match, size_t index);
TENON_API const char *tenon_match_target(const tenon_match *match, size_t index);
TENON_API const char *tenon_match_type(const tenon_match *match, size_t index);
TENON_API const tenon_value *tenon_match_constant(const tenon_match *match, size_t index);

/* Replaces each match of `pattern` in `graph` that `filter` (may be NULL) accepts. All are Graph
 * text, and the replacement has the pattern's inputs and outputs. Free the result with
 * tenon_text_free. */
TENON_API tenon_status tenon_rewrite(const char *graph, const char *pattern,
                                     const char *replacement, tenon_filter_fn filter, void *context,
                                     char **text);

/* ---- For front ends that write Graph text ---- */

/* What an operator may do to an operand besides reading it. */
typedef enum tenon_effect {
    TENON_EFFECT_WRITTEN = 1,             /* a tensor changes, or the tensors in a list do */
    TENON_EFFECT_WRITTEN_IN_TRAINING = 2, /* unless `training` or `use_input_stats` is false */
    TENON_EFFECT_EDITED = 4,              /* a container gains, loses or reorders items */
    TENON_EFFECT_ALIASED = 8,   /* a result is it or one of its items, or a view of that */
    TENON_EFFECT_COLLECTED = 16 /* a result is a new container that holds such a thing */
} tenon_effect;

/* Sets effects[i] to the tenon_effect bits for operand i of an operator such as "aten::dropout".
 * These include the effects that PyTorch's schemas leave out. A custom operator may do anything.
 * `kinds` has the kind of each of the `count` operands, or TENON_KIND_OPAQUE where that is not
 * known. */
TENON_API tenon_status tenon_operator_effects(const char *name, const tenon_kind *kinds, int count,
                                              unsigned *effects);

/* For Graph text that writes only by ending in `aten::copy_(input, contents)`, as AOTAutograd's
 * graphs do. Updated copies of an input become writes to it, and the remaining copies move up to
 * where their contents are computed. A node `tenon::holds(input, contents)` stands for an earlier
 * write, which is made if no later node needs the old contents. With `results_may_alias`, a result
 * that shows an input's last contents may become a view of it, and `as_strided` of an updated copy
 * may count in the input's storage. Free the text with tenon_text_free. */
TENON_API tenon_status tenon_restore_writes(const char *graph, bool results_may_alias, char **text);

/* ---- The process ---- */

/* The version of the library that is loaded, as a static string. */
TENON_API const char *tenon_version(void);
/* Lines of "name: value" about the CPU, threads, code generator and disk cache. Loads LLVM to find
 * out. Free the text with tenon_text_free. */
TENON_API tenon_status tenon_describe_system(char **text);

/* Counts since the process started. Names run from index 0 to the first NULL: traces,
 * kernels_compiled, kernels_loaded (from the disk cache or a bundle), kernel_launches (all of
 * them), interpreted_launches, host_ops, interpreted_gpu_launches (those whose tensors were copied
 * from a GPU and back). An unknown name counts -1. The names are static. */
TENON_API const char *tenon_stat_name(size_t index);
TENON_API int64_t tenon_stat(const char *name);

/* Waits for all the work on the GPUs that Tenon has used. A run returns before its GPU kernels end,
 * so it cannot return an error that they find, such as an index out of range. This returns that
 * error, unless a later run on a GPU has already done so. */
TENON_API tenon_status tenon_synchronize(void);

/* Frees the machine code that no plan uses and the buffers of released results, and returns the C
 * library's free memory to the system. Trim instances and models first. */
TENON_API void tenon_trim(void);

/* The setters below affect every model. Call them while none is running. Their callbacks may be
 * called on several threads at once, and each `context` must last until it is replaced. */

typedef enum tenon_log_level { TENON_LOG_WARNING = 0, TENON_LOG_DUMP = 1 } tenon_log_level;
typedef void (*tenon_log_fn)(void *context, tenon_log_level level, const char *message);
/* Receives warnings and what TENON_DUMP asks for. NULL restores the default, standard error. */
TENON_API void tenon_set_log(tenon_log_fn log, void *context);

/* The size of Tenon's own pool, the caller included. 0 restores the default. This one may be called
 * during runs. */
TENON_API void tenon_set_thread_count(int count);

typedef void (*tenon_tasks_fn)(int64_t first, int64_t last, void *work);
/* Must cover [0, count) with calls to `tasks`, on any threads, and return when all are done. */
typedef void (*tenon_parallel_fn)(void *context, int64_t count, tenon_tasks_fn tasks, void *work);
/* Runs kernels on the caller's threads in place of Tenon's pool. NULL restores the pool. */
TENON_API void tenon_set_parallel_for(tenon_parallel_fn parallel_for, void *context);

/* A directory in which to look for LLVM, NVRTC and cuBLASLt, after the system's. There may be 8.
 * Call it before the first run. */
TENON_API tenon_status tenon_add_library_directory(const char *path);

#ifdef __cplusplus
}
#endif

#endif
