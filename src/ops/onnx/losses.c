#include "ops/onnx/onnx.h"

const Operator ONNX_LOSS_OPERATORS[] = {{0}};
