// Looking into values and copying them, in terms of tenon.h alone.
#pragma once

#include "tenon.h"

// A place that holds None. The caller destroys it.
tenon_value *value_new(void);

// A bool, an int, a float or a complex number.
bool is_number(const tenon_value *value);

// For a container, a new one with the same keys and with items still to be set. A complex
// number counts as one. Any other value is shared.
void value_copy_outside(tenon_value *copy, const tenon_value *original);

// A place that holds the tensor, or a copy of one that is on a GPU. The caller destroys it.
tenon_value *tensor_on_cpu(const tenon_value *tensor);

// Adds "float32[4, 8]" to a text, as text_append does.
void describe_tensor(char **text, const tenon_value *tensor);
// Writes to standard output, with each tensor described so.
void value_print(const tenon_value *value);

// The dtype of a complex one's parts, or else the dtype itself.
tenon_dtype real_dtype(tenon_dtype dtype);
bool tensor_is_complex(const tenon_value *tensor);
// A complex tensor is floating too.
bool tensor_is_floating(const tenon_value *tensor);
// One for each element, or in a complex tensor two: its real part, and then its imaginary one.
size_t tensor_number_count(const tenon_value *tensor);

// The number that is `position`th in row-major order. Only a tensor that is not floating has
// integers; any has numbers.
int64_t tensor_integer(const tenon_value *tensor, size_t position);
double tensor_number(const tenon_value *tensor, size_t position);

// A floating tensor gets the nearest number. For any other, it must be in the dtype's range, and
// its fraction is cut off.
void tensor_set_number(tenon_value *tensor, size_t position, double number);
