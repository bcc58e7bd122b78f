#include "ops/table/table.h"

const Operator HISTOGRAM_OPERATORS[] = {{0}};
