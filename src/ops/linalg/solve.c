#include "ops/table/table.h"

const Operator SOLVE_OPERATORS[] = {{0}};
