// A temporary folder, as cmocka's setup and teardown. The state is its path.
#ifndef TENON_TESTS_FOLDER_H
#define TENON_TESTS_FOLDER_H

// Both return 0 on success.
int make_folder(void **path);
// With everything in it.
int remove_folder(void **path);

#endif
