/* Splitting a URL, and telling which hosts are never behind a proxy. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "client/url.h"

static void what_is_fit_to_show_has_no_secret(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct url url;
    const char *text = "HTTPS://me:a%40b@host:8443/a%20b?key=secret#end";
    assert_int_equal(url_parse_http(&url, &arena, text, NULL), WEIR_OK);
    assert_string_equal(url.password, "a@b");
    assert_string_equal(url.query, "key=secret");
    assert_string_equal(url.origin, "https://host:8443");
    assert_string_equal(url.text, "https://host:8443/a%20b");
    assert_true(url.secure);
    assert_int_equal(url_parse_http(&url, &arena, "redis://host", NULL), WEIR_INVALID);
    assert_int_equal(url_parse(&url, &arena, "file:///etc/hosts", NULL), WEIR_INVALID);
    arena_free(&arena);
}

static void a_host_that_only_looks_local_is_not(void **state)
{
    (void)state;
    const struct {
        const char *text;
        bool loopback, link_local;
    } cases[] = {
        {"http://127.1.2.3", true, false},
        {"http://[::1]:80", true, false},
        {"http://LocalHost", true, false},
        {"http://127.0.0.1.a.invalid", false, false},
        {"http://localhost@a.invalid", false, false},
        {"http://169.254.1.2/token", false, true},
        {"http://169.255.1.2", false, false},
        {"http://169.254.1.2.a.invalid", false, false},
    };
    struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct url url;
        assert_int_equal(url_parse_http(&url, &arena, cases[i].text, NULL), WEIR_OK);
        assert_int_equal(url.loopback, cases[i].loopback);
        assert_int_equal(url.link_local, cases[i].link_local);
    }
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_fit_to_show_has_no_secret),
        cmocka_unit_test(a_host_that_only_looks_local_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
