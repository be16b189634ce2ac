#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/spawn.h"

static void a_host_that_closed_its_input_can_still_give_the_shell_one(void **state)
{
    (void)state;
    close(STDIN_FILENO);
    int input = memfd_create("input", MFD_CLOEXEC);
    assert_int_equal(input, STDIN_FILENO);
    assert_int_equal(pwrite(input, "42\n", 3, 0), 3);

    struct spawn spawn = {.flags = "-c",
                          .script = "read -r n && exit \"$n\"",
                          .name = "sh",
                          .input = input,
                          .output = -1,
                          .errors = -1,
                          .environment = environ};
    pid_t pid;
    assert_int_equal(spawn_shell(&pid, &spawn), 0);
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(WEXITSTATUS(status), 42);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_that_closed_its_input_can_still_give_the_shell_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
