// Runs a graph from C, on the program's own memory.
//
//     cc graph_text.c $(pkg-config --cflags --libs tenon) -o graph_text && ./graph_text
#include <tenon.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char GRAPH[] = "graph(%x : Tensor, %p : float):\n"
                            "  %square : Tensor = aten::mul(%x, %x)\n"
                            "  %sum : Tensor = aten::add(%square, %x)\n"
                            "  %result : Tensor = aten::mul(%sum, %p)\n"
                            "  return (%result)\n";

static void check(tenon_status status) {
    if (status != TENON_OK) {
        fprintf(stderr, "%s\n", tenon_last_error());
        exit(1);
    }
}

int main(void) {
    tenon_model *model = NULL;
    tenon_instance *instance = NULL;
    check(tenon_model_parse(GRAPH, strlen(GRAPH), "scaled.ir", NULL, &model));
    check(tenon_instance_create(model, &instance));

    float x[] = {1, 2, 3, 4};
    const int64_t sizes[] = {4};
    check(tenon_value_set_tensor(tenon_instance_argument(instance, 0), TENON_FLOAT32, 1, sizes,
                                 NULL, x, NULL, NULL));
    tenon_value_set_float(tenon_instance_argument(instance, 1), 0.5);
    check(tenon_instance_run(instance));

    const float *y = tenon_value_data(tenon_instance_result(instance, 0));
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    tenon_instance_destroy(instance);
    tenon_model_destroy(model);
    return 0;
}
