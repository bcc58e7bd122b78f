#include "ops/onnx/onnx.h"

const Operator ONNX_RECURRENT_OPERATORS[] = {{0}};
