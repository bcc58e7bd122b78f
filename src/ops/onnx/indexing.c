#include "ops/onnx/onnx.h"

const Operator ONNX_INDEXING_OPERATORS[] = {{0}};
