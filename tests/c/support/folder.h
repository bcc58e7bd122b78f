// A temporary folder, as cmocka's setup and teardown. The state is its path.
#pragma once

// Both return 0 on success.
int make_folder(void **path);
// With everything in it.
int remove_folder(void **path);
