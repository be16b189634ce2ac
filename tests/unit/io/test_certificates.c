/* Which file of certificate authorities is trusted. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "io/certificates.h"

static void the_hosts_file_replaces_only_one_that_is_missing(void **state)
{
    (void)state;
    unsetenv("SSL_CERT_FILE");
    assert_string_equal(certificates_file("/dev/null"), "/dev/null");
    assert_null(certificates_file(NULL));
    assert_int_equal(access(certificates_file("/no/such/file"), R_OK), 0);
}

static void a_named_file_is_never_replaced(void **state)
{
    (void)state;
    setenv("SSL_CERT_FILE", "/mistyped", 1);
    assert_string_equal(certificates_file("/dev/null"), "/mistyped");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hosts_file_replaces_only_one_that_is_missing),
        cmocka_unit_test(a_named_file_is_never_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
