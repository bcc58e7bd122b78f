#include "ops/table/table.h"

const Operator MATRIX_FUNCTION_OPERATORS[] = {{0}};
