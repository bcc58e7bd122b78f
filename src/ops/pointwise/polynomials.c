#include "ops/table/table.h"

const Operator POLYNOMIAL_OPERATORS[] = {{0}};
