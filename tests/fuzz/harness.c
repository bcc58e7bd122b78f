#include "harness.h"

#include "base/datum/datum.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void require(bool truth, const char *what) {
    if (truth)
        return;
    fprintf(stderr, "Expected %s. The latest error was: %s\n", what, tenon_last_error());
    abort();
}

void require_refusal(Status status, const char *name) {
    require(status == TENON_ERROR_SYNTAX || status == TENON_ERROR_UNSUPPORTED,
            "an input to be refused as malformed or unsupported");
    require(strstr(tenon_last_error(), name), "the message to name the file");
}

const char *file_of(const void *data, size_t size) {
    static char path[32];
    static int file = -1;
    if (file < 0) {
        file = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    require(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size,
            "to write a file in memory");
    return path;
}

// ---- Models ----

// AddressSanitizer objects if the elements at either end are not there.
static void touch(const TensorObject *tensor) {
    int64_t count = layout_count(&tensor->layout);
    if (!count)
        return;
    scalar_load(tensor->dtype, tensor->data, 0);
    scalar_load(tensor->dtype, tensor->data, layout_offset(&tensor->layout, count - 1));
}

static size_t count_lines(const char *text) {
    size_t count = 0;
    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

// The parser keeps only some forms of a node's place, so other formats may lose comments.
static void print_and_parse(const tenon_model *model) {
    char *text = NULL, *again = NULL;
    tenon_model *parsed = NULL;
    require(tenon_model_print(model, &text) == TENON_OK, "a model to print");
    require(tenon_model_parse(text, strlen(text), "printed", NULL, &parsed) == TENON_OK,
            "a printed model to parse");
    require(tenon_model_print(parsed, &again) == TENON_OK, "a parsed model to print");
    if (strcmp(tenon_model_format(model), "Graph text") == 0)
        require(!strcmp(text, again), "the same text from printing it again");
    require(count_lines(text) == count_lines(again), "as many lines from printing it again");
    tenon_model_destroy(parsed);
    tenon_text_free(again);
    tenon_text_free(text);
}

static void print_ports(const tenon_model *model,
                        const tenon_port *(*port_at)(const tenon_model *, size_t)) {
    for (size_t i = 0; port_at(model, i); i++) {
        char *text = NULL;
        require(tenon_port_print(port_at(model, i), &text) == TENON_OK, "a port to print");
        tenon_text_free(text);
    }
}

static void use(tenon_model *model) {
    print_ports(model, tenon_model_input_port);
    print_ports(model, tenon_model_output_port);
    tenon_instance *instance = NULL;
    for (size_t i = 0; i < tenon_model_weight_count(model); i++)
        touch(tenon_model_weight(model, i)->tensor);
    for (size_t i = 0; i < tenon_model_method_count(model); i++)
        print_and_parse(tenon_model_method(model, i));
    require(tenon_instance_create(model, &instance) == TENON_OK, "to copy a model's state");
    tenon_instance_destroy(instance);
}

static void ignore(void *context, tenon_log_level level, const char *message) {
    (void)context, (void)level, (void)message;
}

void try_model(const void *data, size_t size) {
    tenon_model *model = NULL;
    tenon_set_log(ignore, NULL);
    Status status = tenon_model_load_memory(data, size, "the input", NULL, &model);
    if (status == TENON_OK)
        use(model);
    else
        require_refusal(status, "the input");
    tenon_model_destroy(model);
}

// ---- Tensors ----

void try_tensors(const void *data, size_t size) {
    enum { MOST_PICKED = 4 };
    Datum all = {0}, one = {0};
    const char *path = file_of(data, size);
    Status status = tenon_value_load_tensors(&all, path, NULL);
    if (status != TENON_OK)
        require_refusal(status, path);
    for (size_t i = 0; tenon_value_key(&all, i); i++) {
        const TensorObject *tensor = tenon_value_item(&all, i)->tensor;
        touch(tensor);
        if (i >= MOST_PICKED)
            continue;
        const char *name = tenon_value_string(tenon_value_key(&all, i));
        require(tenon_value_load_tensors(&one, path, name) == TENON_OK, "to load a tensor by name");
        size_t bytes = span_bytes(tensor->dtype, &tensor->layout);
        require(tensor->dtype == one.tensor->dtype &&
                    layout_equal(&tensor->layout, &one.tensor->layout) &&
                    (!bytes || !memcmp(tensor->data, one.tensor->data, bytes)),
                "the same tensor by its name");
    }
    datum_clear(&one);
    datum_clear(&all);
}
