#include "format/operands.h"

#include "graph/names.h"

#include <string.h>

// These write to other operands than the first, or leave two of them sharing memory.
static const char WRITERS[] =
    " batch_norm_update_stats fbgemm_linear_fp16_weight fbgemm_linear_fp16_weight_fp32_activation "
    "fused_moving_avg_obs_fake_quant record_stream retain_grad rrelu_with_noise rrelu_with_noise_ "
    "set_ set_data _batch_norm_with_update _cummax_helper _cummin_helper "
    "_flash_attention_forward_no_dropout_inplace ";
static const char *const WRITING_FAMILIES[] = {"_amp_", "_fused_ada", "_fused_moving_",
                                               "_fused_sgd"};

// PyTorch takes a tensor by name where it is an `out=`, and otherwise only under these names.
static const char READ_BY_NAME[] =
    " atol attn_mask aweights fweights indices lengths offsets rtol sorter spacing weight ";

bool is_torch_operator(const char *kind) {
    return starts_with(kind, "aten::") || starts_with(kind, "prim::");
}

// `sort` and its like name one of their results "indices".
static bool is_read_by_name(const char *name, const char *keyword) {
    return is_listed(READ_BY_NAME, keyword) &&
           (strcmp(keyword, "indices") != 0 || !strcmp(name, "segment_reduce"));
}

bool may_write_operand(const Module *module, const char *kind, int position, const char *keyword) {
    if (!is_torch_operator(kind))
        return !module->only_reads ||
               !module->only_reads(module->only_reads_context, kind, (size_t)position, keyword);
    const char *name = strrchr(kind, ':') + 1;
    for (int i = 0; i < COUNT_OF(WRITING_FAMILIES); i++)
        if (starts_with(name, WRITING_FAMILIES[i]))
            return true;
    return is_listed(WRITERS, name) || (keyword && !is_read_by_name(name, keyword));
}
