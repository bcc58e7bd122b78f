#include "ops/onnx/onnx.h"

const Operator ONNX_ACTIVATION_OPERATORS[] = {{0}};
