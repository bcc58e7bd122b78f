#include "ops/onnx/onnx.h"

const Operator ONNX_ATTENTION_OPERATORS[] = {{0}};
