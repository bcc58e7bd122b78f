#include "ops/onnx/onnx.h"

const Operator ONNX_CONVOLUTION_OPERATORS[] = {{0}};
