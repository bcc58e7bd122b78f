#include "ops/table/table.h"

const Operator GROUPED_OPERATORS[] = {{0}};
