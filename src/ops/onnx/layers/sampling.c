#include "ops/onnx/onnx.h"

const Operator ONNX_SAMPLING_OPERATORS[] = {{0}};
