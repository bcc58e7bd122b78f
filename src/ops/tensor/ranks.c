#include "ops/table/table.h"

const Operator RANK_OPERATORS[] = {{0}};
