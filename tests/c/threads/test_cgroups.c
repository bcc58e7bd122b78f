// How many CPUs the process may use, read from a made-up file system with cgroups.
#include "folder.h"
#include "support.h"

#include "os/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char VERSION_2[] = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                                "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

static void put(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static void a_quota_is_rounded_up_and_a_malformed_one_is_ignored(void **root) {
    static const struct {
        const char *text;
        int limit;
    } cases[] = {{"200000 100000\n", 2},  {"200001 100000\n", 3},
                 {"1000 100000\n", 1},    {"max 100000\n", INT_MAX},
                 {"100000 0\n", INT_MAX}, {"100000\n", INT_MAX},
                 {"", INT_MAX},           {"99999999999999999999999 1\n", INT_MAX}};
    put(*root, "proc/self/mountinfo", VERSION_2);
    put(*root, "proc/self/cgroup", "0::/\n");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put(*root, "sys/fs/cgroup/cpu.max", cases[i].text);
        assert_int_equal(cgroup_cpu_limit(*root), cases[i].limit);
    }
}

static void the_tightest_of_a_group_and_its_ancestors_counts(void **root) {
    put(*root, "proc/self/mountinfo", VERSION_2);
    put(*root, "proc/self/cgroup", "0::/pods/pod:1/app\n");
    put(*root, "sys/fs/cpu.max", "100000 100000\n");
    put(*root, "sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
    put(*root, "sys/fs/cgroup/pods/pod:1/app/cpu.max", "800000 100000\n");
    assert_int_equal(cgroup_cpu_limit(*root), 8);
    put(*root, "sys/fs/cgroup/pods/cpu.max", "250000 50000\n");
    assert_int_equal(cgroup_cpu_limit(*root), 5);
    put(*root, "sys/fs/cgroup/cpu.max", "600000 100000\n");
    assert_int_equal(cgroup_cpu_limit(*root), 5);
    put(*root, "sys/fs/cgroup/cpu.max", "300000 100000\n");
    assert_int_equal(cgroup_cpu_limit(*root), 3);
}

static void version_1_is_found_among_other_controllers(void **root) {
    put(*root, "proc/self/mountinfo",
        "31 30 0:27 / /groups/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 30 0:28 / /groups/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "33 30 0:29 / /groups/unified rw - cgroup2 cgroup2 rw\n");
    put(*root, "proc/self/cgroup", "3:cpu,cpuacct:/jobs/mine\n2:cpuset:/elsewhere\n0::/\n");
    put(*root, "groups/cpu,cpuacct/jobs/mine/cpu.cfs_quota_us", "-1\n");
    put(*root, "groups/cpu,cpuacct/jobs/mine/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cpu_limit(*root), INT_MAX);
    put(*root, "groups/cpu,cpuacct/jobs/cpu.cfs_quota_us", "350000\n");
    put(*root, "groups/cpu,cpuacct/jobs/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cpu_limit(*root), 4);
}

static void a_container_may_have_only_its_own_group_mounted(void **root) {
    put(*root, "proc/self/mountinfo",
        "32 30 0:28 /docker/a\\134x2db /my\\040groups ro - cgroup cgroup rw,cpu\n");
    put(*root, "my groups/cpu.cfs_quota_us", "200000\n");
    put(*root, "my groups/cpu.cfs_period_us", "100000\n");
    put(*root, "proc/self/cgroup", "1:cpu:/docker/a\\x2db\n");
    assert_int_equal(cgroup_cpu_limit(*root), 2);
    put(*root, "proc/self/cgroup", "1:cpu:/docker/a\\x2dbc\n");
    assert_int_equal(cgroup_cpu_limit(*root), INT_MAX);
}

static void without_a_group_to_read_there_is_no_limit(void **root) {
    put(*root, "sys/fs/cgroup/cpu.max", "100000 100000\n");
    assert_int_equal(cgroup_cpu_limit(*root), INT_MAX);
    put(*root, "proc/self/mountinfo", VERSION_2);
    assert_int_equal(cgroup_cpu_limit(*root), INT_MAX);
    put(*root, "proc/self/cgroup", "0::/../outside\n0:\n\n");
    assert_int_equal(cgroup_cpu_limit(*root), INT_MAX);
    put(*root, "proc/self/cgroup", "0::/\n");
    put(*root, "proc/self/mountinfo", "\n1 2 - cgroup2\n1 2 3 / /sys/fs/cgroup - cgroup\n - \n");
    assert_int_equal(cgroup_cpu_limit(*root), INT_MAX);
}

static void the_usable_cpus_are_the_fewer_of_affinity_and_quota(void **root) {
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    put(*root, "proc/self/mountinfo", VERSION_2);
    put(*root, "proc/self/cgroup", "0::/\n");
    put(*root, "sys/fs/cgroup/cpu.max", "100000 1\n");
    assert_int_equal(usable_cpus(*root), CPU_COUNT(&allowed));
    put(*root, "sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_int_equal(usable_cpus(*root), 1);
}

#define WITH_ROOT(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_ROOT(a_quota_is_rounded_up_and_a_malformed_one_is_ignored),
        WITH_ROOT(the_tightest_of_a_group_and_its_ancestors_counts),
        WITH_ROOT(version_1_is_found_among_other_controllers),
        WITH_ROOT(a_container_may_have_only_its_own_group_mounted),
        WITH_ROOT(without_a_group_to_read_there_is_no_limit),
        WITH_ROOT(the_usable_cpus_are_the_fewer_of_affinity_and_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
