// Recurrent layers and their cells. A layer's loop over time is unrolled, after one product that
// projects the inputs of all its steps. The steps differ only in addresses, so they share kernels.
//
// 16-bit operands are widened. The hidden state is rounded at each step, and an LSTM's cell state
// only at the end. A quantised layer differs only in its products, whose weights are packed.

#include "ops/nn/packed.h"
#include "ops/quantised/qtensor.h"

#include <inttypes.h>

// ---- One step ----

// Each is [samples, width].
typedef struct State {
    Tensor *hidden;
    Tensor *cell; // of an LSTM, or NULL
} State;

enum { MOST_GATE_VALUES = 5 };

// What the input and the hidden state add to the gates, which lie side by side.
typedef struct Gates {
    Tensor *from_input;
    Tensor *from_hidden;
    int64_t width;
    Tensor *values[MOST_GATE_VALUES]; // an LSTM's or a GRU's step leaves each gate's here
} Gates;

static Tensor *part_of(Builder *b, const Gates *gates, Tensor *all, int gate) {
    return narrow(b, all, 1, gate * gates->width, gates->width);
}

static Tensor *gate_input(Builder *b, const Gates *gates, int gate) {
    return binary(b, OP_ADD, part_of(b, gates, gates->from_hidden, gate),
                  part_of(b, gates, gates->from_input, gate));
}

static State lstm_step(Builder *b, Gates *gates, State previous) {
    Tensor *admit = gates->values[0] = unary(b, OP_SIGMOID, gate_input(b, gates, 0));
    Tensor *keep = gates->values[1] = unary(b, OP_SIGMOID, gate_input(b, gates, 1));
    Tensor *candidate = gates->values[2] = unary(b, OP_TANH, gate_input(b, gates, 2));
    Tensor *show = gates->values[3] = unary(b, OP_SIGMOID, gate_input(b, gates, 3));
    Tensor *cell =
        multiply_add(b, keep, widen(b, previous.cell), binary(b, OP_MUL, admit, candidate));
    return (State){binary(b, OP_MUL, show, unary(b, OP_TANH, cell)), cell};
}

// The old state is the first operand of the last line, as in eager, and so chooses the strides.
static State gru_step(Builder *b, Gates *gates, State previous) {
    Tensor *reset = gates->values[0] = unary(b, OP_SIGMOID, gate_input(b, gates, 0));
    Tensor *keep = gates->values[1] = unary(b, OP_SIGMOID, gate_input(b, gates, 1));
    Tensor *candidate = gates->values[2] =
        unary(b, OP_TANH,
              multiply_add(b, reset, part_of(b, gates, gates->from_hidden, 2),
                           part_of(b, gates, gates->from_input, 2)));
    Tensor *change = binary(b, OP_SUB, widen(b, previous.hidden), candidate);
    return (State){multiply_add(b, change, keep, candidate), NULL};
}

static State tanh_step(Builder *b, Gates *gates, State previous) {
    (void)previous;
    return (State){unary(b, OP_TANH, gate_input(b, gates, 0)), NULL};
}

static State relu_step(Builder *b, Gates *gates, State previous) {
    (void)previous;
    return (State){with_constant(b, OP_MAX, gate_input(b, gates, 0), 0), NULL};
}

typedef struct Recurrence {
    const char *name; // a part of its operators' names
    int gate_count;
    State (*step)(Builder *b, Gates *gates, State previous);
} Recurrence;

static const Recurrence *recurrence_of(const Call *c) {
    static const Recurrence LSTM = {"lstm", 4, lstm_step};
    static const Recurrence OTHERS[] = {
        {"gru", 3, gru_step}, {"tanh", 1, tanh_step}, {"relu", 1, relu_step}};
    for (int i = 0; i < COUNT_OF(OTHERS); i++)
        if (name_has(c, OTHERS[i].name))
            return &OTHERS[i];
    return &LSTM;
}

// One direction of one layer. The biases and the projection may be NULL.
typedef struct Cell {
    const Recurrence *recurrence;
    Tensor *input_weight;
    Tensor *hidden_weight;
    Tensor *input_bias;
    Tensor *hidden_bias;
    Tensor *projection;
    // If the weights are quantised, as in a PackedLinear.
    Tensor *input_scale;
    Tensor *hidden_scale;
    bool reduces_range;
} Cell;

// A cell by itself always quantises with `reduce_range`. For a layer's, cell_of then reads the
// flag.
static Cell packed_cell(Builder *b, const Recurrence *recurrence, Value for_input,
                        Value for_hidden) {
    PackedLinear input = packed_linear_of(b, for_input);
    PackedLinear hidden = packed_linear_of(b, for_hidden);
    return (Cell){recurrence,
                  input.weight,
                  hidden.weight,
                  input.bias,
                  hidden.bias,
                  .input_scale = input.scale,
                  .hidden_scale = hidden.scale,
                  .reduces_range = true};
}

static Tensor *input_product(Builder *b, const Cell *cell, Tensor *input) {
    PackedLinear layer = {cell->input_weight, cell->input_scale, cell->input_bias};
    return dynamic_linear(b, input, layer, cell->reduces_range);
}

static Tensor *hidden_product(Builder *b, const Cell *cell, Tensor *hidden) {
    PackedLinear layer = {cell->hidden_weight, cell->hidden_scale, cell->hidden_bias};
    return dynamic_linear(b, hidden, layer, cell->reduces_range);
}

static int64_t gate_width(State state) {
    return sizes_of(state.cell ? state.cell : state.hidden)[1];
}

static State advance(Builder *b, const Cell *cell, Tensor *from_input, State previous) {
    DType dtype = previous.hidden->dtype;
    Gates gates = {from_input, hidden_product(b, cell, previous.hidden),
                   .width = gate_width(previous)};
    State next = cell->recurrence->step(b, &gates, previous);
    next.hidden = cast(b, next.hidden, dtype);
    if (cell->projection)
        next.hidden = cast(b, linear(b, next.hidden, cell->projection, NULL), dtype);
    return next;
}

// ---- Checks ----

// Eager checks few of these, and may broadcast or promote instead. So a mismatch is left to the
// host.
static void expect(Builder *b, const char *name, const Tensor *x, DType dtype, Layout sizes) {
    if (x && !layout_same_sizes(layout_of(x), &sizes))
        unsupported("%s should have sizes %s, but has %s", name, sizes_text(b, &sizes),
                    shape_text(b, x));
    if (x && x->dtype != dtype)
        unsupported("%s should be %s like the input, but is %s", name, dtype_torch_name(dtype),
                    dtype_torch_name(x->dtype));
}

static void expect_rank(const char *name, const Tensor *x, int rank) {
    if (x && rank_of(x) != rank)
        unsupported("%s should have %d dimensions, but has %d", name, rank, rank_of(x));
}

static Layout matrix(int64_t rows, int64_t columns) {
    return (Layout){2, .sizes = {rows, columns}};
}

// The input ends in [samples, features].
static void check_cell(Builder *b, const Cell *cell, Tensor *input, State state) {
    expect_rank("the hidden state", state.hidden, 2);
    expect_rank("the cell state", state.cell, 2);
    DType dtype = require_float(input)->dtype;
    int64_t samples = size_from_end(input, 2);
    int64_t features = size_from_end(input, 1);
    int64_t width = gate_width(state);
    int64_t hidden = cell->projection ? sizes_of(state.hidden)[1] : width;
    Layout gates = {1, .sizes = {cell->recurrence->gate_count * width}};
    expect(b, "the hidden state", state.hidden, dtype, matrix(samples, hidden));
    expect(b, "the cell state", state.cell, dtype, matrix(samples, width));
    expect(b, "weight_ih", cell->input_weight, dtype, matrix(gates.sizes[0], features));
    expect(b, "weight_hh", cell->hidden_weight, dtype, matrix(gates.sizes[0], hidden));
    expect(b, "bias_ih", cell->input_bias, dtype, gates);
    expect(b, "bias_hh", cell->hidden_bias, dtype, gates);
    expect(b, "weight_hr", cell->projection, dtype, matrix(hidden, width));
}

// An LSTM's state is a list of two tensors, and any other is a tensor.
static State state_argument(Builder *b, const Call *c) {
    Tensor *hidden = operand(c, "hx");
    if (hidden)
        return (State){hidden, NULL};
    Values items = items_argument(b, c, "hx");
    if (items.count != 2)
        invalid("an LSTM has two states, but is given %d", items.count);
    return (State){items.items[0].tensor, items.items[1].tensor};
}

// ---- Cells ----

static Value lower_cell(Builder *b, const Call *c) {
    Tensor *input = operand(c, "input");
    State state = state_argument(b, c);
    Cell cell = {recurrence_of(c), operand(c, "w_ih"), operand(c, "w_hh"), operand(c, "b_ih"),
                 .hidden_bias = operand(c, "b_hh")};
    if (name_has(c, "quantized"))
        cell = packed_cell(b, cell.recurrence, argument(c, "w_ih"), argument(c, "w_hh"));
    expect_rank("the input", input, 2);
    check_cell(b, &cell, input, state);
    Tensor *from_input = input_product(b, &cell, input);
    State next = advance(b, &cell, from_input, state);
    return RESULTS(b, c, next.hidden, next.cell ? cast(b, next.cell, input->dtype) : NULL);
}

static Tensor *with_bias(Builder *b, Tensor *products, Tensor *bias, State state, int gate_count) {
    Layout all = matrix(sizes_of(state.hidden)[0], gate_count * gate_width(state));
    expect(b, "a product", products, state.hidden->dtype, all);
    expect(b, "a bias", bias, state.hidden->dtype, (Layout){1, .sizes = {all.sizes[1]}});
    return bias ? binary(b, OP_ADD, widen(b, products), widen(b, bias)) : widen(b, products);
}

// On a GPU, eager runs a cell as two products and then this operator, which is what torch.compile
// and a decomposed export pass on. Its last result has what eager's backward pass reads.
static Value lower_cell_after_products(Builder *b, const Call *c) {
    const Recurrence *recurrence = recurrence_of(c);
    Tensor *old = require_float(operand(c, "cx|hx"));
    expect_rank("the state", old, 2);
    if (is_given(c, "input_bias") != is_given(c, "hidden_bias"))
        unsupported("only one of the two biases is given");
    State state = {old, has_parameter(c, "cx") ? old : NULL};
    int count = recurrence->gate_count;
    Gates gates = {.width = gate_width(state)};
    gates.from_input =
        with_bias(b, operand(c, "input_gates"), operand(c, "input_bias"), state, count);
    gates.from_hidden =
        with_bias(b, operand(c, "hidden_gates"), operand(c, "hidden_bias"), state, count);
    State next = recurrence->step(b, &gates, state);
    if (!next.cell) {
        gates.values[count++] = widen(b, old);
        gates.values[count++] = part_of(b, &gates, gates.from_hidden, 2);
    }
    Tensor *saved = finish(b, join_row_major(b, gates.values, count, 1), old->dtype);
    Tensor *hidden = finish(b, next.hidden, old->dtype);
    return next.cell ? RESULTS(b, c, hidden, finish(b, next.cell, old->dtype), saved)
                     : RESULTS(b, c, hidden, saved);
}

// ---- Layers ----

// The input is [steps, samples, features]. Each step writes its row of the output, so that no
// kernel has to gather the rows afterwards.
static State run_cell(Builder *b, const Cell *cell, Tensor *input, State state, bool backwards,
                      Tensor *output) {
    check_cell(b, cell, input, state);
    Tensor *from_inputs = input_product(b, cell, input);
    int64_t steps = sizes_of(input)[0];
    for (int64_t i = 0; i < steps; i++) {
        int64_t time = backwards ? steps - 1 - i : i;
        state = advance(b, cell, row_at(b, from_inputs, time), state);
        tensor_write(b, row_at(b, output, time), state.hidden);
    }
    return (State){state.hidden, state.cell ? cast(b, state.cell, input->dtype) : NULL};
}

// The samples from `start` to just before `end`.
static State part_of_state(Builder *b, State state, int64_t start, int64_t end) {
    return (State){narrow(b, state.hidden, 0, start, end - start),
                   state.cell ? narrow(b, state.cell, 0, start, end - start) : NULL};
}

static Tensor *one_below_other(Builder *b, Tensor *x, Tensor *y) {
    return x ? join_row_major(b, (Tensor *[]){x, cast(b, y, x->dtype)}, 2, 0) : NULL;
}

// The state of a step with `count` samples. Those that take their first step start from `first`.
static State resized_state(Builder *b, State state, State first, int64_t count) {
    int64_t running = sizes_of(state.hidden)[0];
    if (count <= running)
        return part_of_state(b, state, 0, count);
    State starting = part_of_state(b, first, running, count);
    return (State){one_below_other(b, state.hidden, starting.hidden),
                   one_below_other(b, state.cell, starting.cell)};
}

// As run_cell, but the input is a packed sequence (packed.h), whose steps start at these rows. Each
// step works on only the samples that it has, and writes the state of those that end with it.
static State run_packed_cell(Builder *b, const Cell *cell, Tensor *input, Ints starts, State first,
                             bool backwards, Tensor *output) {
    check_cell(b, cell, narrow(b, input, 0, 0, starts.items[1]), first);
    Tensor *from_inputs = input_product(b, cell, input);
    State last = {zeros(b, input, row_major_like(first.hidden)),
                  first.cell ? zeros(b, input, row_major_like(first.cell)) : NULL};
    State state = first;
    int steps = starts.count - 1;
    for (int i = 0; i < steps; i++) {
        int time = backwards ? steps - 1 - i : i;
        int64_t start = starts.items[time];
        int64_t count = starts.items[time + 1] - start;
        state = advance(b, cell, narrow(b, from_inputs, 0, start, count),
                        resized_state(b, state, first, count));
        tensor_write(b, narrow(b, output, 0, start, count), state.hidden);
        int next = backwards ? time - 1 : time + 1;
        int64_t going_on = i == steps - 1 ? 0 : starts.items[next + 1] - starts.items[next];
        if (going_on >= count)
            continue;
        State ended = part_of_state(b, state, going_on, count);
        State place = part_of_state(b, last, going_on, count);
        tensor_write(b, place.hidden, ended.hidden);
        if (place.cell)
            tensor_write(b, place.cell, cast(b, ended.cell, input->dtype));
    }
    return last;
}

static Tensor *new_output(Builder *b, Tensor *input, int64_t width) {
    if (!sizes_of(input)[0])
        invalid("the sequence must have at least one step");
    return zeros(b, input, resized(input, rank_of(input) - 1, width));
}

// All the layers. States are [cells, samples, width], where each layer has a cell for each
// direction.
typedef struct Stack {
    const Recurrence *recurrence;
    State first;
    Values parameters;
    bool has_biases;
    bool has_projections;
    int directions;
    int cell_count;
    bool is_quantised; // then each parameter is a whole cell's packed weights
} Stack;

static int parameters_per_cell(const Stack *s) {
    if (s->is_quantised)
        return 1;
    return (s->has_biases ? 4 : 2) + s->has_projections;
}

static Stack read_stack(Builder *b, const Call *c) {
    Stack s = {recurrence_of(c),
               state_argument(b, c),
               items_argument(b, c, "params"),
               bool_argument(b, c, "has_biases"),
               .directions = bool_argument(b, c, "bidirectional") ? 2 : 1,
               .is_quantised = name_has(c, "quantized")};
    expect_rank("the input", operand(c, "input|data"), has_parameter(c, "data") ? 2 : 3);
    expect_rank("the hidden state", s.first.hidden, 3);
    expect_rank("the cell state", s.first.cell, 3);
    s.has_projections = s.first.cell && sizes_of(s.first.cell)[2] != sizes_of(s.first.hidden)[2];
    s.cell_count = s.parameters.count / parameters_per_cell(&s);
    int64_t layers = int_argument(b, c, "num_layers");
    if (layers < 1 || layers > s.cell_count ||
        layers * s.directions * parameters_per_cell(&s) != s.parameters.count)
        invalid("%d parameters do not make %" PRId64 " layers", s.parameters.count, layers);
    if (sizes_of(s.first.hidden)[0] != s.cell_count ||
        (s.first.cell && sizes_of(s.first.cell)[0] != s.cell_count))
        unsupported("expected %d states, one for each layer and direction", s.cell_count);
    return s;
}

static Cell cell_of(Builder *b, const Stack *s, int index) {
    if (s->is_quantised) {
        const Value *parts = packed_items(b, s->parameters.items[index], CELL_ITEMS);
        Cell cell = packed_cell(b, s->recurrence, parts[CELL_INPUT], parts[CELL_HIDDEN]);
        cell.reduces_range = parts[CELL_REDUCES_RANGE].kind == TENON_KIND_BOOL &&
                             decide_truth(b, parts[CELL_REDUCES_RANGE].tensor);
        return cell;
    }
    int count = parameters_per_cell(s);
    const Value *own = &s->parameters.items[(ptrdiff_t)index * count];
    return (Cell){s->recurrence,
                  own[0].tensor,
                  own[1].tensor,
                  s->has_biases ? own[2].tensor : NULL,
                  s->has_biases ? own[3].tensor : NULL,
                  .projection = s->has_projections ? own[count - 1].tensor : NULL};
}

static Value lower_layers(Builder *b, const Call *c) {
    // On a GPU, eager gives these layers to cuDNN, as it does convolutions.
    b->rounding_modes = TENON_MODE_TF32_CONVOLUTIONS | TENON_MODE_BFLOAT16_RECURRENT;
    Stack s = read_stack(b, c);
    bool batch_first = bool_argument(b, c, "batch_first?");
    int64_t width = sizes_of(s.first.hidden)[2];
    Tensor **last_hidden = NEW(b->arena, Tensor *, s.cell_count);
    Tensor **last_cell = NEW(b->arena, Tensor *, s.cell_count);
    Tensor *p = operand(c, "dropout");
    Tensor *x = operand(c, "input|data");
    Ints starts = {0};
    if (has_parameter(c, "data")) {
        starts = starts_of_steps(b, x, operand(c, "batch_sizes?"));
        x = narrow(b, x, 0, 0, starts.items[starts.count - 1]);
    }
    if (batch_first)
        x = transpose(b, x, 0, 1);
    int layers = s.cell_count / s.directions;
    for (int layer = 0; layer < layers; layer++) {
        Tensor *output = new_output(b, x, s.directions * width);
        for (int direction = 0; direction < s.directions; direction++) {
            int i = layer * s.directions + direction;
            Cell cell = cell_of(b, &s, i);
            State first = {row_at(b, s.first.hidden, i), row_at(b, s.first.cell, i)};
            Tensor *own = narrow(b, output, rank_of(x) - 1, direction * width, width);
            State last = starts.count ? run_packed_cell(b, &cell, x, starts, first, direction, own)
                                      : run_cell(b, &cell, x, first, direction, own);
            last_hidden[i] = last.hidden;
            last_cell[i] = last.cell;
        }
        bool drops = layer < layers - 1 && bool_argument(b, c, "train") && decide_truth(b, p);
        x = drops ? cast(b, dropout(b, output, dropout_probability(b, p)), output->dtype) : output;
    }
    Tensor *results[] = {batch_first ? transpose(b, x, 0, 1) : x,
                         stack(b, last_hidden, s.cell_count),
                         s.first.cell ? stack(b, last_cell, s.cell_count) : NULL};
    return results_of(b, c, s.first.cell ? 3 : 2, results);
}

static Tensor *without_leading_one(Builder *b, Tensor *x) {
    return rank_of(x) == 3 && sizes_of(x)[0] == 1 ? drop_dims(b, x, DIM_BIT(0)) : x;
}

// One direction of one LSTM layer, which is what autocast and AOTAutograd make of `lstm`. The last
// result is oneDNN's workspace, which eager too leaves out unless autograd is recording.
static Value lower_mkldnn_layer(Builder *b, const Call *c) {
    enum { LSTM_MODE = 2 };
    if (ints_argument(b, c, "batch_sizes").count || int_argument(b, c, "mode") != LSTM_MODE)
        unsupported("only an LSTM on sequences of one length is lowered");
    Cell cell = {recurrence_of(c), .input_weight = operand(c, "weight0"),
                 .hidden_weight = operand(c, "weight1")};
    if (bool_argument(b, c, "has_biases")) {
        cell.input_bias = operand(c, "weight2");
        cell.hidden_bias = operand(c, "weight3");
    }
    Tensor *x = operand(c, "input");
    State given = {operand(c, "hx_"), operand(c, "cx_")};
    State first = {without_leading_one(b, given.hidden), without_leading_one(b, given.cell)};
    int64_t width = int_argument(b, c, "hidden_size");
    expect_rank("the input", x, 3);
    expect(b, "the hidden state", first.hidden, x->dtype, matrix(sizes_of(x)[1], width));
    Tensor *output = new_output(b, x, width);
    State last = run_cell(b, &cell, x, first, bool_argument(b, c, "reverse"), output);
    return RESULTS(b, c, output, copy_as(b, last.hidden, row_major_like(given.hidden)),
                   copy_as(b, last.cell, row_major_like(given.cell)), NULL);
}

#define CELL "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)"
#define PACKED_CELL "Packed w_ih, Packed w_hh, Tensor? b_ih|bias_ih, Tensor? b_hh|bias_hh)"
#define STACK "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"
#define LAYERS "Tensor[] params, " STACK

// clang-format off
const Operator RECURRENT_OPERATORS[] = {
    {"lstm_cell(Tensor input, Tensor[] hx, " CELL, PLAIN, MANY | ROW_MAJOR_ON_CUDA, .lower_value = lower_cell},
    {"gru_cell|rnn_tanh_cell|rnn_relu_cell(Tensor input, Tensor hx, " CELL, PLAIN, ROW_MAJOR_ON_CUDA, .lower_value = lower_cell},
    {"_thnn_fused_lstm_cell(Tensor input_gates, Tensor hidden_gates, Tensor cx, Tensor? input_bias=None, Tensor? hidden_bias=None)", PLAIN, MANY, .lower_value = lower_cell_after_products},
    {"_thnn_fused_gru_cell(Tensor input_gates, Tensor hidden_gates, Tensor hx, Tensor? input_bias=None, Tensor? hidden_bias=None)", PLAIN, MANY, .lower_value = lower_cell_after_products},
    {"lstm(Tensor input, Tensor[] hx, " LAYERS ", bool batch_first)", PLAIN, MANY, .lower_value = lower_layers},
    {"gru|rnn_tanh|rnn_relu(Tensor input, Tensor hx, " LAYERS ", bool batch_first)", PLAIN, MANY, .lower_value = lower_layers},
    {"lstm(Tensor data, Tensor batch_sizes, Tensor[] hx, " LAYERS ")", PLAIN, MANY, .lower_value = lower_layers},
    {"gru|rnn_tanh|rnn_relu(Tensor data, Tensor batch_sizes, Tensor hx, " LAYERS ")", PLAIN, MANY, .lower_value = lower_layers},
    {"quantized::quantized_lstm_cell_dynamic(Tensor input, Tensor[] hx, " PACKED_CELL, PLAIN, MANY, .lower_value = lower_cell},
    {"quantized::quantized_gru_cell_dynamic|quantized::quantized_rnn_tanh_cell_dynamic|quantized::quantized_rnn_relu_cell_dynamic(Tensor input, Tensor hx, " PACKED_CELL, .lower_value = lower_cell},
    {"quantized_lstm(Tensor input, Tensor[] hx, list params, " STACK ", bool batch_first, *, int? dtype=None, bool use_dynamic=False)", PLAIN, MANY, .lower_value = lower_layers},
    {"quantized_gru(Tensor input, Tensor hx, list params, " STACK ", bool batch_first)", PLAIN, MANY, .lower_value = lower_layers},
    {"quantized_lstm(Tensor data, Tensor batch_sizes, Tensor[] hx, list params, " STACK ", *, int? dtype=None, bool use_dynamic=False)", PLAIN, MANY, .lower_value = lower_layers},
    {"quantized_gru(Tensor data, Tensor batch_sizes, Tensor hx, list params, " STACK ")", PLAIN, MANY, .lower_value = lower_layers},
    {"mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int num_layers, bool has_biases, bool bidirectional, bool batch_first, bool train)", PLAIN, MANY, .lower_value = lower_mkldnn_layer},
    {0},
};
// clang-format on
