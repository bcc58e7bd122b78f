// Runs a model file on .npy inputs, and prints the largest element of each result.
//
//     cc embed.c $(pkg-config --cflags --libs tenon) -o embed && ./embed resnet.pt2 image.npy
#include <tenon.h>

#include <stdio.h>
#include <stdlib.h>

static void check(tenon_status status) {
    if (status != TENON_OK) {
        fprintf(stderr, "%s\n", tenon_last_error());
        exit(1);
    }
}

// A result is a tensor, a number, or a container of results.
static void print_largest(const tenon_value *value) {
    for (size_t i = 0; tenon_value_item(value, i); i++)
        print_largest(tenon_value_item(value, i));
    if (tenon_value_dtype(value) != TENON_FLOAT32 || !tenon_value_count(value))
        return;
    const float *data = tenon_value_data(value);
    size_t best = 0;
    float largest = data[0];
    for (size_t i = 1; i < tenon_value_count(value); i++) {
        int64_t offset = 0, rest = (int64_t)i; // a result has the strides that PyTorch gives it
        for (int d = tenon_value_rank(value); d-- > 0; rest /= tenon_value_sizes(value)[d])
            offset += rest % tenon_value_sizes(value)[d] * tenon_value_strides(value)[d];
        if (data[offset] > largest) {
            best = i;
            largest = data[offset];
        }
    }
    printf("element %zu is %.7g\n", best, largest);
}

int main(int count, char **words) {
    if (count < 2) {
        fprintf(stderr, "usage: %s MODEL INPUT.npy...\n", words[0]);
        exit(2);
    }
    tenon_model *model = NULL;
    tenon_instance *instance = NULL;
    check(tenon_model_load(words[1], NULL, &model));
    check(tenon_instance_create(model, &instance));
    if ((size_t)count - 2 > tenon_model_input_count(model)) {
        fprintf(stderr, "%s takes %zu inputs\n", words[1], tenon_model_input_count(model));
        exit(2);
    }
    // For memory of your own, call tenon_value_set_tensor instead.
    for (int i = 2; i < count; i++)
        check(tenon_value_load_npy(tenon_instance_argument(instance, (size_t)i - 2), words[i]));
    check(tenon_instance_run(instance));
    for (size_t i = 0; i < tenon_model_output_count(model); i++)
        print_largest(tenon_instance_result(instance, i));
    tenon_instance_destroy(instance);
    tenon_model_destroy(model);
    return 0;
}
