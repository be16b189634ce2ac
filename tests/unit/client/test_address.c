/* The guard on addresses, as a pure function: nothing here is dialled. */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>

#include "client/address.h"

#include <cmocka.h>

static bool allows(const char *list, const char *address)
{
    struct arena arena = {0};
    struct address_guard guard;
    assert_int_equal(address_guard_parse(&guard, &arena, list, NULL), WEIR_OK);
    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    bool is_v4 = inet_pton(AF_INET, address, &v4.sin_addr) == 1;
    assert_true(is_v4 || inet_pton(AF_INET6, address, &v6.sin6_addr) == 1);
    bool allowed = address_guard_allows(&guard, is_v4 ? (void *)&v4 : (void *)&v6);
    arena_free(&arena);
    return allowed;
}

static void only_public_addresses_are_allowed(void **state)
{
    (void)state;
    static const char *const inward[] = {
        "0.0.0.0",       "10.255.255.255",  "100.64.0.0",        "100.127.255.255", "127.0.0.1",
        "168.63.129.16", "169.254.169.254", "172.16.0.0",        "172.31.255.255",  "192.0.0.192",
        "192.168.1.1",   "198.19.0.1",      "224.0.0.1",         "255.255.255.255", "::",
        "::1",           "::10.0.0.1",      "::ffff:127.0.0.1",  "fe80::1",         "fd00:ec2::254",
        "fec0::1",       "ff02::1",         "64:ff9b::10.0.0.1", "64:ff9b:1::1",    "2001::1",
        "2001:db8::1",   "2002:7f00:1::"};
    static const char *const public[] = {"1.0.0.0",           "9.255.255.255",   "11.0.0.0",
                                         "100.63.255.255",    "100.128.0.0",     "172.15.255.255",
                                         "172.32.0.0",        "223.255.255.255", "::ffff:11.0.0.1",
                                         "64:ff9b::11.0.0.1", "2001:200::1",     "2a00::1"};
    for (size_t i = 0; i < COUNT_OF(inward); i++) {
        assert_false(allows(NULL, inward[i]));
    }
    for (size_t i = 0; i < COUNT_OF(public); i++) {
        assert_true(allows(NULL, public[i]));
    }
}

static void a_list_allows_its_ranges_and_nothing_beside_them(void **state)
{
    (void)state;
    static const char list[] = "10.1.0.0/17, 127.0.0.1,fd00::/8";
    assert_true(allows(list, "10.1.127.255") && allows(list, "::ffff:10.1.0.0"));
    assert_true(allows(list, "127.0.0.1") && allows(list, "fdff::1") && allows(list, "11.0.0.0"));
    assert_false(allows(list, "10.1.128.0") || allows(list, "127.0.0.2") ||
                 allows(list, "fc00::1"));
    assert_true(allows("0.0.0.0/0", "10.0.0.1"));
    assert_false(allows("0.0.0.0/0", "::1"));
}

static void a_list_that_is_not_of_ranges_is_refused(void **state)
{
    (void)state;
    static const char *const lists[] = {"localhost", "10.0.0.0/33", "10.0.0.0/", "10.0.0/8",
                                        "::/129",    "10.0.0.0/-1", "::,,::",    "::/4294967296"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        struct arena arena = {0};
        struct address_guard guard;
        assert_int_equal(address_guard_parse(&guard, &arena, lists[i], NULL), WEIR_INVALID);
        arena_free(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_public_addresses_are_allowed),
        cmocka_unit_test(a_list_allows_its_ranges_and_nothing_beside_them),
        cmocka_unit_test(a_list_that_is_not_of_ranges_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
