#include "ops/table/table.h"

const Operator FACTOR_OPERATORS[] = {{0}};
