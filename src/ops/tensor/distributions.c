#include "ops/table/table.h"

const Operator DISTRIBUTION_OPERATORS[] = {{0}};
