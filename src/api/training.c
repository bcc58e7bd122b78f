// Whether a model works as in training. A scripted one has flags for that, which its loader reads.
// Tracing, freezing and exporting leave no flags, but only constants among the operands
// of `dropout`, `batch_norm` and their like. The table's rows say which operands those are.
#include "api/api.h"

#include "base/log.h"

typedef struct Search {
    const Graph *graph;
    RowFinder table;
} Search;

// Whether the node has the operand, and it is not None, false or zero. One that is no constant
// counts as `unknown`.
static bool is_on(Search *s, const Node *node, const char *names, bool unknown) {
    int variable = node_operand_named(&s->table, s->graph, node, names);
    if (variable == NONE)
        return false;
    const Datum *value = graph_constant(s->graph, variable);
    if (!value)
        return unknown;
    return kind_is_number(value->kind)
               ? scalar_to_double(kind_dtype(value->kind), value->scalar) != 0
               : value->kind != TENON_KIND_NONE;
}

// The flag alone is not enough: a batch norm without running statistics has it on in either mode,
// and it does nothing to a dropout of 0.
static bool is_training(Search *s, const Node *node) {
    return is_on(s, node, " dropout_p ", false) ||
           (is_on(s, node, " train training use_input_stats ", false) &&
            is_on(s, node, " p dropout running_mean ", true));
}

static const Node *search_block(Search *s, const Block *block) {
    EACH (Node *const, node, block->nodes) {
        const Node *found = is_training(s, *node) ? *node : NULL;
        EACH (const Block, inner, (*node)->blocks)
            found = found ? found : search_block(s, inner);
        if (found)
            return found;
    }
    return NULL;
}

// Prints the first node that is certain to drop activations or to update running statistics.
static void print_training_node(Text *text, const void *module) {
    Search search = {.table.arena = text->arena};
    EACH (Method *const, method, ((const Module *)module)->methods) {
        search.graph = (*method)->graph;
        const Node *node = text->length ? NULL : search_block(&search, &search.graph->body);
        if (node)
            text_print(text, "%s", node_describe(text->arena, search.graph, node));
    }
}

tenon_status tenon_model_training(const tenon_model *model, tenon_training *training) {
    NOT_NULL(model, training);
    const Module *module = &model->main->module;
    char *node = NULL;
    Status status =
        module->is_training ? TENON_OK : text_produce(print_training_node, module, &node);
    *training = module->is_training ? TENON_TRAINING_SAVED : TENON_TRAINING_OFF;
    if (node && *node)
        *training = TENON_TRAINING_FIXED;
    tenon_text_free(node);
    return status;
}

void warn_of_fixed_training(const tenon_model *model) {
    Text text = {.arena = &model->main->arena};
    print_training_node(&text, &model->main->module);
    if (!text.length)
        return;
    text_print(&text,
               " still works as in training, since that is written into the program. If it "
               "was traced or exported so, call eval() on the model first, and save it again");
    log_warning(text_string(&text));
}
