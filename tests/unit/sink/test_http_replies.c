/* Reading a receiver's reply: its status, its Retry-After, and what may be quoted of it. */
#include <setjmp.h>
#include <stdarg.h>

#include "sink/http/excerpt.h"
#include "sink/http/statuses.h"

#include <cmocka.h>

#define NOON 1767268800 /* Thu, 01 Jan 2026 12:00:00 GMT */

static void a_users_list_moves_its_statuses_and_no_others(void **state)
{
    (void)state;
    struct status_lists defaults = {.ack = "2xx", .reject = "400,422"};
    struct http_settings own = {.retry_status = " 202 , 400,", .busy_status = "499 - 5XX"};
    struct settings settings = {.of_sink = &own};
    struct statuses statuses;
    assert_int_equal(statuses_make(&statuses, &defaults, &settings, NULL), WEIR_OK);
    const int cases[][2] = {
        {200, WEIR_ACK}, {202, WEIR_RETRY}, {299, WEIR_ACK},  {400, WEIR_RETRY}, {422, WEIR_REJECT},
        {498, 0},        {499, WEIR_BUSY},  {599, WEIR_BUSY}, {600, 0},          {999, 0},
        {0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(statuses_verdict(&statuses, cases[i][0]), cases[i][1]);
    }
}

static void a_list_that_is_not_of_statuses_is_refused(void **state)
{
    (void)state;
    const char *lists[] = {"ok", "20", "199", "600", "200-", "-200", "200,,201", "200 201", "2x0"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        struct statuses statuses;
        struct http_settings own = {.ack_status = lists[i]};
        struct settings settings = {.of_sink = &own};
        assert_int_equal(statuses_make(&statuses, &(struct status_lists){0}, &settings, NULL),
                         WEIR_INVALID);
    }
}

static void retry_after_is_seconds_or_a_date_in_any_of_its_three_forms(void **state)
{
    (void)state;
    const char *waits[] = {"90",
                           " 90 ",
                           "90.0",
                           "Thu, 01 Jan 2026 12:01:30 GMT",
                           "Thursday, 01-Jan-26 12:01:30 GMT",
                           "Thu Jan  1 12:01:30 2026"};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        assert_int_equal(retry_after_parse(waits[i], NULL, NOON), WEIR_SECONDS(90));
        assert_int_equal(retry_after_parse(waits[i], "nonsense", NOON), WEIR_SECONDS(90));
        assert_int_equal(retry_after_parse(waits[i], "Thu, 01 Jan 2026 12:00:00 GMT", 0),
                         WEIR_SECONDS(90));
    }
}

static void retry_after_is_an_hour_at_most(void **state)
{
    (void)state;
    const char *waits[] = {"3601", "99999999999999999999999", "Fri, 31 Dec 9999 23:59:59 GMT"};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        assert_int_equal(retry_after_parse(waits[i], NULL, NOON), WEIR_SECONDS(3600));
    }
}

static void retry_after_that_is_past_or_senseless_names_no_wait(void **state)
{
    (void)state;
    const char *waits[] = {NULL, "", "0", "-5", "soon", "Thu, 01 Jan 2026 11:59:59 GMT"};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        assert_true(retry_after_parse(waits[i], NULL, NOON) < 0);
    }
}

static const char *headers[] = {"X-Own: Token abc123+def456"};
static const struct http_settings with_header = {.headers = {headers, 1}};
static const struct settings secretive = {
    .sink = "https://me:hunter2@example.com/orders/T0KENinPATH?sig=12ab%2Fcd34",
    .of_sink = &with_header};

static struct excerpt quote(const char *reply)
{
    struct http_request request = {.url = secretive.sink};
    http_add_header(&request, "X-Own", bytes_of("Token abc123+def456"));
    http_add_header(&request, "Weir-Key", bytes_of("orders"));
    http_add_header(&request, "X-Amz-Security-Token", bytes_of("session9"));
    struct excerpt excerpt = excerpt_of(bytes_of(reply), &request, &secretive);
    buffer_free(&request.headers);
    return excerpt;
}

static void assert_excerpt(const char *reply, const char *expected)
{
    assert_string_equal(quote(reply).text, expected);
}

static void an_excerpt_keeps_ordinary_words_and_hides_secret_ones(void **state)
{
    (void)state;
    assert_excerpt(NULL, "");
    assert_excerpt(" no orders\nat example.com\n", "no orders at example.com");
    assert_excerpt("\\/orders\\/T0KENinPATH hunter2", "\\/orders\\/*********** *******");
    assert_excerpt("12ab/cd34 abc123%2Bdef456", "****/**** ******%2B******");
    assert_excerpt("bad session9", "bad ********");
    assert_excerpt("got Basic bWU6aHVudGVyMg==", "got ");
}

static void a_secret_that_the_excerpt_cuts_in_two_is_hidden_too(void **state)
{
    (void)state;
    char reply[MAX_EXCERPT + 6];
    memset(reply, '.', sizeof reply);
    memcpy(reply + MAX_EXCERPT - 2, "hunter2", sizeof "hunter2");
    struct excerpt excerpt = quote(reply);
    assert_string_equal(excerpt.text + MAX_EXCERPT - 3, ".**");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_users_list_moves_its_statuses_and_no_others),
        cmocka_unit_test(a_list_that_is_not_of_statuses_is_refused),
        cmocka_unit_test(retry_after_is_seconds_or_a_date_in_any_of_its_three_forms),
        cmocka_unit_test(retry_after_is_an_hour_at_most),
        cmocka_unit_test(retry_after_that_is_past_or_senseless_names_no_wait),
        cmocka_unit_test(an_excerpt_keeps_ordinary_words_and_hides_secret_ones),
        cmocka_unit_test(a_secret_that_the_excerpt_cuts_in_two_is_hidden_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
