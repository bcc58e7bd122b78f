// Rows for operators that only a host runs. They have no lowerings, and are here for their marks
// (effects.h). An operator needs one if PyTorch's schema leaves out one of its effects. Views have
// one too, so that their operands stay constants where the host has no schemas to ask.
#include "ops/table/table.h"

#define STATISTICS "written Tensor? running_mean, written Tensor? running_var, float momentum"
#define WRITES_ALL "(written items_written aliased ...)"
#define CHANNEL_NORM                                                                               \
    "(Tensor input, Tensor? weight, Tensor? bias, written_in_training Tensor? running_mean, "      \
    "written_in_training Tensor? running_var, bool training, "                                     \
    "float momentum|exponential_average_factor, float eps|epsilon"

// clang-format off
static const Operator HOST_OPERATORS[] = {
    // Views, and operators that give back their operand when they have nothing to do.
    {.schema = "cuda|data|dequantize|lift|values(aliased Tensor self|qtensor)"},
    {.schema = "to(aliased Tensor self, bool non_blocking=False, bool copy=False)"},
    {.schema = "coalesce|indices|_indices|_values|row_indices|col_indices|crow_indices|ccol_indices|_nested_get_values(aliased Tensor self)"},
    {.schema = "_sparse_broadcast_to|_nested_view_from_buffer|_nested_view_from_jagged|_ncf_view|_ncf_unsqueeze(aliased Tensor self, ...)"},
    {.schema = "pin_memory(aliased Tensor self, Device? device=None)"},
    {.schema = "to_dense(aliased Tensor self, int? dtype=None, bool? masked_grad=None)"},
    {.schema = "view(aliased Tensor self, int dtype)"},
    {.schema = "slice_inverse(aliased Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1)"},
    {.schema = "_fw_primal|_unpack_dual(aliased Tensor self|dual, int level)"},
    {.schema = "_make_dual(aliased Tensor primal, aliased Tensor tangent, int level)"},
    {.schema = "cartesian_prod(items_aliased Tensor[] tensors)"},
    {.schema = "dequantize(items_collected Tensor[] tensors|qtensors)"},
    {.schema = "tensor_split(collected Tensor self, Tensor tensor_indices_or_sections, int dim=0)"},

    // Views of named tensors. PyTorch 2.14 has none, but earlier versions and their files do.
    {.schema = "align_as|align_to|refine_names|rename(aliased Tensor self, ...)"},
    {.schema = "flatten(aliased Tensor self, Any start_dim, Any end_dim, str out_dim)"},
    {.schema = "unflatten(aliased Tensor self, str dim, int[] sizes, list names)"},
    {.schema = "diagonal(aliased Tensor self, str outdim, str dim1, str dim2, int offset=0)"},

    // These leave two operands sharing memory. A later write to the first would change the second,
    // so that counts as written already.
    {.schema = "set_(written aliased Tensor self, written aliased Any source=None, int storage_offset=0, int[] size=[], int[] stride=[])"},
    {.schema = "set_data(written Tensor self, written Tensor new_data)"},

    // Writes that PyTorch does not mark.
    {.schema = "cudnn_batch_norm|miopen_batch_norm" CHANNEL_NORM ")"},
    {.schema = "_batch_norm_impl_index" CHANNEL_NORM ", bool cudnn_enabled)"},
    {.schema = "batch_norm_update_stats(Tensor input, " STATISTICS ")"},
    {.schema = "batch_norm_gather_stats|batch_norm_gather_stats_with_counts(Tensor input, Tensor mean, Tensor invstd, " STATISTICS ", float eps, Operand count|counts)"},
    {.schema = "_no_grad_embedding_renorm_(written aliased Tensor weight, Tensor input, float max_norm, float norm_type)"},

    // These write to several operands, which their names do not tell. All count as written.
    {.schema = "_amp_foreach_non_finite_check_and_unscale|_amp_foreach_non_finite_check_and_unscale_|_amp_update_scale|_amp_update_scale_" WRITES_ALL},
    {.schema = "_fused_adagrad|_fused_adagrad_|_fused_adam|_fused_adam_|_fused_adamw|_fused_adamw_|_fused_sgd|_fused_sgd_" WRITES_ALL},
    {.schema = "fused_moving_avg_obs_fake_quant|_fused_moving_avg_obs_fq_helper" WRITES_ALL},
    {.schema = "fbgemm_linear_fp16_weight|fbgemm_linear_fp16_weight_fp32_activation|record_stream|retain_grad" WRITES_ALL},
    {.schema = "_batch_norm_with_update|_cummax_helper|_cummin_helper" WRITES_ALL},
    {.schema = "_cudnn_attention_forward_no_dropout_inplace|_flash_attention_forward_no_dropout_inplace" WRITES_ALL},
    {0},
};
// clang-format on

const OperatorFamily HOST_FAMILIES[] = {{.rows = HOST_OPERATORS}, {0}};
