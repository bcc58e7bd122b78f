// A model may be exported inside `with torch.autocast("cpu")`. No node of its graph says so, and
// PyTorch leaves it to the caller to turn autocast on again. But the file records the dtype of
// every tensor, and those show it: a `linear` of float32 operands, say, has a bfloat16 result.
#pragma once

#include "format/pt2/pt2.h"

// Call this once the weights have been read.
bool pt2_was_exported_under_autocast(Reader *r);
