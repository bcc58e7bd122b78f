// ONNX's RNN, GRU and LSTM. As for PyTorch's (ops/nn/recurrent.c), the loop over time is unrolled
// after one product for the inputs of all its steps, and the steps share their kernels. The gates
// are read in ONNX's own order, so the weights are used as they are.
#include "ops/onnx/activations.h"
#include "ops/onnx/layers/layers.h"
#include "ops/tensor/selection.h"

enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4, MOST_ACTIVATIONS = 3 };
typedef enum Direction { FORWARD, REVERSE, BOTH } Direction;

// Each is [samples, width], and not a 16-bit float.
typedef struct State {
    Tensor *hidden;
    Tensor *cell; // of an LSTM, or NULL
} State;

typedef struct GateActivation {
    const Activation *function;
    Tensor *numbers[2];
} GateActivation;

typedef struct Layer {
    const Call *call;
    RecurrentWeights weights;
    int gate_count;
    int directions;
    int64_t width;
    Tensor *input; // [steps, samples, features]
    GateActivation activations[2][MOST_ACTIVATIONS];
    int direction; // the one that is being run
} Layer;

// ---- One step ----

// Gates lie side by side along `dim`. NULL stays so.
static Tensor *gates_of(Builder *b, const Layer *l, Tensor *all, int dim, int first, int count) {
    return all ? narrow(b, all, dim, first * l->width, count * l->width) : NULL;
}

// What the input or the hidden state adds to some of the gates.
static Tensor *project(Builder *b, const Layer *l, Tensor *x, bool is_hidden, int first,
                       int count) {
    const Call *c = l->call;
    Tensor *weight =
        row_at(b, is_hidden ? l->weights.of_hidden : l->weights.of_input, l->direction);
    weight = gates_of(b, l, weight, 0, first, count);
    Tensor *bias = gates_of(b, l, row_at(b, operand(c, "B"), l->direction), 0,
                            first + (is_hidden ? l->gate_count : 0), count);
    Tensor *y = l->weights.multiply ? l->weights.multiply(b, c, x, weight, is_hidden, l->direction)
                                    : linear(b, cast(b, x, weight->dtype), weight, NULL);
    return bias ? binary(b, OP_ADD, y, widen(b, bias)) : y;
}

static Tensor *activate(Builder *b, const Layer *l, int which, Tensor *x) {
    const GateActivation *activation = &l->activations[l->direction][which];
    return activation->function->apply(b, x, activation->numbers);
}

static Tensor *open_gate(Builder *b, const Layer *l, int which, Tensor *x) {
    const Call *c = l->call;
    Tensor *limit = is_given(c, "clip") ? cast(b, operand(c, "clip"), x->dtype) : NULL;
    return activate(b, l, which, limit ? clamp(b, x, unary(b, OP_NEG, limit), limit) : x);
}

static Tensor *gate_input(Builder *b, const Layer *l, Tensor *const from[2], int gate) {
    return binary(b, OP_ADD, gates_of(b, l, from[1], 1, gate, 1),
                  gates_of(b, l, from[0], 1, gate, 1));
}

static Tensor *peeping_gate(Builder *b, const Layer *l, Tensor *const from[2], int gate,
                            Tensor *cell) {
    const Call *c = l->call;
    Tensor *peephole = gates_of(b, l, row_at(b, operand(c, "P?"), l->direction), 0, gate, 1);
    Tensor *x = gate_input(b, l, from, gate);
    return open_gate(b, l, 0, peephole ? multiply_add(b, cell, widen(b, peephole), x) : x);
}

static State lstm_step(Builder *b, const Layer *l, Tensor *from_input, State old) {
    enum { ADMIT, SHOW, KEEP, CANDIDATE };
    const Call *c = l->call;
    Tensor *from[] = {from_input, project(b, l, old.hidden, true, 0, LSTM_GATES)};
    Tensor *admit = peeping_gate(b, l, from, ADMIT, old.cell);
    Tensor *keep = int_argument_or(b, c, "input_forget?", 0)
                       ? one_minus(b, admit)
                       : peeping_gate(b, l, from, KEEP, old.cell);
    Tensor *candidate = open_gate(b, l, 1, gate_input(b, l, from, CANDIDATE));
    Tensor *cell = multiply_add(b, keep, old.cell, binary(b, OP_MUL, admit, candidate));
    Tensor *show = peeping_gate(b, l, from, SHOW, cell);
    return (State){binary(b, OP_MUL, show, activate(b, l, 2, cell)), cell};
}

// If the reset comes before the product, the candidate needs a product of its own.
static State gru_step(Builder *b, const Layer *l, Tensor *from_input, State old) {
    enum { KEEP, RESET, CANDIDATE };
    const Call *c = l->call;
    bool resets_after = int_argument_or(b, c, "linear_before_reset?", 0);
    Tensor *from[] = {from_input, project(b, l, old.hidden, true, 0, CANDIDATE + resets_after)};
    Tensor *keep = open_gate(b, l, 0, gate_input(b, l, from, KEEP));
    Tensor *reset = open_gate(b, l, 0, gate_input(b, l, from, RESET));
    Tensor *recalled =
        resets_after ? binary(b, OP_MUL, gates_of(b, l, from[1], 1, CANDIDATE, 1), reset)
                     : project(b, l, binary(b, OP_MUL, old.hidden, reset), true, CANDIDATE, 1);
    Tensor *candidate = open_gate(
        b, l, 1, binary(b, OP_ADD, recalled, gates_of(b, l, from_input, 1, CANDIDATE, 1)));
    return (State){multiply_add(b, binary(b, OP_SUB, old.hidden, candidate), keep, candidate),
                   NULL};
}

static State step(Builder *b, const Layer *l, Tensor *from_input, State old) {
    if (l->gate_count != RNN_GATES)
        return (l->gate_count == LSTM_GATES ? lstm_step : gru_step)(b, l, from_input, old);
    Tensor *sum = binary(b, OP_ADD, project(b, l, old.hidden, true, 0, RNN_GATES), from_input);
    return (State){open_gate(b, l, 0, sum), NULL};
}

// ---- Arguments ----

// Each activation takes the next alpha and the next beta, if it has a use for them.
static void read_activations(Builder *b, const Call *c, Layer *l, Tensor *like) {
    int each = l->gate_count == RNN_GATES ? 1 : l->gate_count - 1;
    Values names = is_given(c, "activations") ? items_argument(b, c, "activations") : (Values){0};
    // RNN's default names two, whatever the direction.
    if (names.count && names.count != each * l->directions && (each > 1 || names.count != 2))
        invalid("there must be %d activations, but there are %d", each * l->directions,
                names.count);
    EACH (const Value, name, names)
        if (name->kind != TENON_KIND_STRING)
            invalid("the activations must be strings");
    Floats numbers[] = {floats_argument(b, c, "activation_alpha"),
                        floats_argument(b, c, "activation_beta")};
    int used[2] = {0};
    for (int i = 0; i < each * l->directions; i++) {
        GateActivation *a = &l->activations[i / each][i % each];
        const char *usual = each > 1 && !(i % each) ? "Sigmoid" : "Tanh";
        a->function = find_activation(names.count ? names.items[i].string : usual);
        for (int k = 0; k < a->function->number_count; k++)
            a->numbers[k] = constant(b, like,
                                     used[k] < numbers[k].count ? numbers[k].items[used[k]++]
                                                                : a->function->defaults[k]);
    }
}

// With the samples first, the first two dimensions of the input and the states change places.
static Tensor *in_other_layout(Builder *b, const Call *c, Tensor *x) {
    return int_argument_or(b, c, "layout?", 0) && rank_of(x) > 1 ? transpose(b, x, 0, 1) : x;
}

static void expect(Builder *b, const Layer *l, const char *name, Tensor *x, Layout sizes) {
    require_sizes(b, name, x, sizes);
    require_same_dtype(l->input, x ? x : l->input);
}

static Layer read_layer(Builder *b, const Call *c, RecurrentWeights weights, int gate_count) {
    Layer l = {c, weights, gate_count,
               .input = in_other_layout(b, c, require_float(operand(c, "X")))};
    if (rank_of(l.input) != 3 || rank_of(weights.of_hidden) != 3)
        invalid("X and R must have 3 dimensions");
    l.directions = 1 + (choice_argument(c, "direction", "forward reverse bidirectional") == BOTH);
    l.width = sizes_of(weights.of_hidden)[2];
    if (int_argument_or(b, c, "hidden_size", l.width) != l.width)
        invalid("hidden_size does not suit an R of sizes %s", shape_text(b, weights.of_hidden));
    int64_t gates = gate_count * l.width;
    require_sizes(b, "W", weights.of_input,
                  (Layout){3, .sizes = {l.directions, gates, sizes_of(l.input)[2]}});
    require_sizes(b, "R", weights.of_hidden, (Layout){3, .sizes = {l.directions, gates, l.width}});
    if (!weights.multiply) {
        require_same_dtype(l.input, weights.of_input);
        require_same_dtype(l.input, weights.of_hidden);
    }
    expect(b, &l, "B", operand(c, "B"), (Layout){2, .sizes = {l.directions, 2 * gates}});
    expect(b, &l, "P", operand(c, "P?"), (Layout){2, .sizes = {l.directions, 3 * l.width}});
    read_activations(b, c, &l, widen(b, l.input));
    return l;
}

static Tensor *initial_state(Builder *b, const Layer *l, const char *name, Tensor *given) {
    Layout sizes = checked_layout(3, (int64_t[]){l->directions, sizes_of(l->input)[1], l->width});
    Tensor *all = given ? in_other_layout(b, l->call, given) : zeros(b, l->input, sizes);
    expect(b, l, name, all, sizes);
    return widen(b, row_at(b, all, l->direction));
}

// A column, or NULL if every sample takes all the steps.
static Tensor *read_lengths(Builder *b, const Call *c, const Tensor *input) {
    Tensor *lengths = operand(c, "sequence_lens");
    if (!lengths)
        return NULL;
    require_sizes(b, "sequence_lens", lengths, (Layout){1, .sizes = {sizes_of(input)[1]}});
    require_index_dtype(lengths);
    lengths = unsqueeze(b, cast(b, lengths, TENON_INT64), 1);
    Tensor *fits = is_between(b, lengths, constant(b, lengths, 0),
                              size_constant(b, lengths, sizes_of(input)[0]));
    require_none(b, unary(b, OP_NOT, fits), TENON_ERROR_INVALID,
                 "sequence_lens must be from 0 to the number of steps");
    return lengths;
}

// ---- Layers ----

static State only_where_running(Builder *b, Tensor *is_running, State state, State otherwise) {
    return (State){where(b, is_running, state.hidden, otherwise.hidden),
                   state.cell ? where(b, is_running, state.cell, otherwise.cell) : NULL};
}

// Past its length, a sample keeps its state and shows zeros. Each step writes its row of the
// output.
static State run_direction(Builder *b, const Layer *l, bool backwards, Tensor *output) {
    const Call *c = l->call;
    State state = {initial_state(b, l, "initial_h", operand(c, "initial_h")), NULL};
    if (l->gate_count == LSTM_GATES)
        state.cell = initial_state(b, l, "initial_c", operand(c, "initial_c?"));
    Tensor *lengths = read_lengths(b, c, l->input);
    Tensor *from_inputs = project(b, l, l->input, false, 0, l->gate_count);
    int64_t steps = count_of(output) ? sizes_of(output)[0] : 0;
    for (int64_t i = 0; i < steps; i++) {
        int64_t time = backwards ? steps - 1 - i : i;
        State next = step(b, l, row_at(b, from_inputs, time), state);
        Tensor *shown = next.hidden;
        if (lengths) {
            Tensor *is_running = binary(b, OP_LT, size_constant(b, lengths, time), lengths);
            shown = only_where(b, is_running, shown);
            next = only_where_running(b, is_running, next, state);
        }
        tensor_write(b, row_at(b, output, time), cast(b, shown, output->dtype));
        state = next;
    }
    // A sample without steps has no last output.
    Tensor *zero = constant(b, state.hidden, 0);
    return lengths ? only_where_running(b, is_positive(b, lengths), state, (State){zero, zero})
                   : state;
}

static Value run_layer(Builder *b, const Call *c, RecurrentWeights weights, int gate_count) {
    b->rounding_modes = TENON_MODE_TF32_CONVOLUTIONS | TENON_MODE_BFLOAT16_RECURRENT;
    Layer l = read_layer(b, c, weights, gate_count);
    bool is_reversed = choice_argument(c, "direction", "forward reverse bidirectional") == REVERSE;
    // The directions lie side by side in memory, as the next layer reads them.
    const int64_t *sizes = sizes_of(l.input);
    Tensor *output = zeros(
        b, l.input, checked_layout(4, (int64_t[]){sizes[0], sizes[1], l.directions, l.width}));
    Tensor *last[2][2];
    for (l.direction = 0; l.direction < l.directions; l.direction++) {
        Tensor *own = drop_dims(b, narrow(b, output, 2, l.direction, 1), DIM_BIT(2));
        State state = run_direction(b, &l, l.direction || is_reversed, own);
        last[0][l.direction] = state.hidden;
        last[1][l.direction] = state.cell;
    }
    Tensor *results[3] = {int_argument_or(b, c, "layout?", 0) ? transpose(b, output, 0, 1)
                                                              : transpose(b, output, 1, 2)};
    int states = gate_count == LSTM_GATES ? 2 : 1;
    for (int i = 0; i < states; i++)
        results[1 + i] =
            finish(b, in_other_layout(b, c, stack(b, last[i], l.directions)), output->dtype);
    return results_of(b, c, 1 + states, results);
}

Value lstm_with_weights(Builder *b, const Call *c, RecurrentWeights weights) {
    return run_layer(b, c, weights, LSTM_GATES);
}

static Value lower_layer(Builder *b, const Call *c) {
    RecurrentWeights weights = {operand(c, "W"), operand(c, "R"), NULL};
    if (is_operator(c, "LSTM"))
        return lstm_with_weights(b, c, weights);
    return run_layer(b, c, weights, is_operator(c, "GRU") ? GRU_GATES : RNN_GATES);
}

// clang-format off
#define INPUTS "(Tensor X, Tensor W, Tensor R, Tensor? B=None, Tensor? sequence_lens=None, Tensor? initial_h=None, "
#define ATTRIBUTES "*, " RECURRENT_ATTRIBUTES ", int layout=0"

const Operator ONNX_RECURRENT_OPERATORS[] = {
    {"onnx::RNN" INPUTS ATTRIBUTES ")", PLAIN, SOME, .lower_value = lower_layer},
    {"onnx::GRU" INPUTS ATTRIBUTES ", int linear_before_reset=0)", PLAIN, SOME, .lower_value = lower_layer},
    {"onnx::LSTM" INPUTS "Tensor? initial_c=None, Tensor? P=None, " ATTRIBUTES ", int input_forget=0)", PLAIN, SOME, .lower_value = lower_layer},
    {0},
};
// clang-format on
