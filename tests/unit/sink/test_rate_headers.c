/* Each family of rate-limit headers, as its receiver writes it. */
#include <setjmp.h>
#include <stdarg.h>

#include "sink/http/rate_headers.h"

#include <cmocka.h>

#define NOON_MILLIS 1767268800000 /* Thu, 01 Jan 2026 12:00:00 GMT */
#define AT_NOON "Date: Thu, 01 Jan 2026 12:00:00 GMT\n"

/* Each limit as "UNIT REMAINING/LIMIT", and then what else is known of it. */
static void assert_reads_at(int64_t wall_millis, const char *lines, const char *expected)
{
    static const char *const units[] = {"requests", "tokens", "concurrent"};
    struct buffer text = {0};
    struct rate_headers headers = {0};
    struct announcement announcement;
    buffer_add_text(&text, lines);
    char *rest;
    for (char *line = strtok_r(text.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *colon = strchr(line, ':');
        *colon = '\0';
        rate_headers_add(&headers, line, colon + 1);
    }
    rate_headers_finish(&headers, wall_millis, &announcement);

    struct buffer read = {0};
    for (uint32_t i = 0; i < announcement.count; i++) {
        const struct announced_limit *limit = &announcement.limits[i];
        buffer_format(&read, "%s%s %g/%g%s", i > 0 ? "; " : "", units[limit->unit],
                      limit->remaining, limit->limit, limit->is_bucket ? " bucket" : "");
        if (limit->reset >= 0) {
            buffer_format(&read, " reset %.3f", to_seconds(limit->reset));
        }
        if (limit->window > 0) {
            buffer_format(&read, " window %g", to_seconds(limit->window));
        }
    }
    assert_string_equal(read.data ? read.data : "", expected);
    buffer_free(&read);
    buffer_free(&text);
}

static void assert_reads(const char *lines, const char *expected)
{
    assert_reads_at(NOON_MILLIS + 250, lines, expected);
}

static void the_ietf_drafts_are_read(void **state)
{
    (void)state;
    assert_reads(
        "RateLimit-Policy: \"permin\";q=50;w=60,\"perhr\";q=1000;w=3600\n"
        "RateLimit: \"permin\";r=49;t=30;pk=:YT0=:\nRateLimit: \"perhr\"; r=7; t=900",
        "requests 49/50 reset 30.000 window 60; requests 7/1000 reset 900.000 window 3600");
    assert_reads("RateLimit: \"a,b;r=1\\\"\";r=50", "requests 50/0");
    assert_reads("RateLimit-Policy: \"up\";q=900;qu=\"content-bytes\";w=10, "
                 "\"open\";q=4;qu=\"concurrent-requests\"\nRateLimit: \"up\";r=300;t=1",
                 "tokens 300/900 reset 1.000 window 10; concurrent 4/4");
    assert_reads("RateLimit: limit=100, remaining=50, reset=5\nRateLimit-Policy: 9;w=1, 100;w=10",
                 "requests 50/100 reset 5.000 window 10");
    assert_reads("RateLimit-Limit: 100, 100;w=10\nRateLimit-Remaining: 50\nRateLimit-Reset: 5\n"
                 "X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 50\nRateLimit-Policy: 100;w=10",
                 "requests 50/100 reset 5.000 window 10");
}

static void the_model_apis_are_read(void **state)
{
    (void)state;
    assert_reads("x-ratelimit-limit-requests: 5000\nx-ratelimit-remaining-requests: 4999\n"
                 "x-ratelimit-reset-requests: 12ms\nX-RateLimit-Limit-Tokens: 160000\n"
                 "x-ratelimit-remaining-tokens: 80\nx-ratelimit-reset-tokens: 6m0.5s",
                 "requests 4999/5000 bucket reset 0.012; tokens 80/160000 bucket reset 360.500");
    assert_reads("x-ratelimit-limit-requests: -1\nx-ratelimit-remaining-requests: -1\n"
                 "x-ratelimit-limit-tokens: 1000\nx-ratelimit-remaining-tokens: 900\n"
                 "x-ratelimit-reset-tokens: 42",
                 "tokens 900/1000 reset 42.000");
    assert_reads("anthropic-ratelimit-output-tokens-limit: 8000\n"
                 "anthropic-ratelimit-output-tokens-remaining: 4000\n"
                 "anthropic-ratelimit-output-tokens-reset: 2026-01-01T12:00:30Z",
                 "tokens 4000/8000 bucket reset 29.750");
}

static void the_other_families_are_read(void **state)
{
    (void)state;
    assert_reads("x-ratelimit-limit: 5000\nx-ratelimit-remaining: 0\nx-ratelimit-used: 5000\n"
                 "x-ratelimit-reset: 1767272400",
                 "requests 0/5000 reset 3599.750");
    assert_reads("X-RateLimit-Remaining: 3\nX-RateLimit-Reset: 1767268801250",
                 "requests 3/0 reset 1.000");
    assert_reads("X-RateLimit-Limit: 10\nX-RateLimit-Remaining: 9\nX-RateLimit-Reset-After: 64.57\n"
                 "X-RateLimit-Reset: 1470173023.123",
                 "requests 9/10 reset 64.570");
    assert_reads("X-Rate-Limit: 700\nX-Rate-Limit-Remaining: 699\n"
                 "zendesk-ratelimit-tickets-index: total=100; remaining=99; resets=41",
                 "requests 699/700; requests 99/100 reset 41.000");
    assert_reads("X-Shopify-Shop-Api-Call-Limit: 32/40", "requests 8/40 bucket window 20");
    assert_reads("X-HubSpot-RateLimit-Max: 100\nX-HubSpot-RateLimit-Remaining: 99\n"
                 "X-HubSpot-RateLimit-Interval-Milliseconds: 10000\n"
                 "X-HubSpot-RateLimit-Daily: 250000\nX-HubSpot-RateLimit-Daily-Remaining: 5",
                 "requests 99/100 window 10; requests 5/250000 window 86400");
}

static void an_instant_is_measured_on_the_receivers_clock(void **state)
{
    (void)state;
    const char *lines = AT_NOON "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1767268810";
    assert_reads_at(NOON_MILLIS + 250, lines, "requests 0/0 reset 9.750");
    assert_reads_at(NOON_MILLIS + 3600000, lines, "requests 0/0 reset 10.000");
    assert_reads_at(NOON_MILLIS - 3600000, lines, "requests 0/0 reset 10.000");
    assert_reads(AT_NOON "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1500000000",
                 "requests 0/0 reset 0.000");
}

static void nonsense_and_cached_replies_are_ignored(void **state)
{
    (void)state;
    const char *replies[] = {"X-RateLimit-Limit: 100",
                             "X-RateLimit-Remaining: many",
                             "X-RateLimit-Remaining: 1e999",
                             "X-RateLimit-Remaining:",
                             "X-RateLimit-Limit: 0\nX-RateLimit-Remaining: 0",
                             "X-RateLimit-Limit: 10\nX-RateLimit-Remaining: 11",
                             "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: -5",
                             "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: soon",
                             "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 999999999",
                             "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 99999999999999999999",
                             "X-Shopify-Shop-Api-Call-Limit: 41/40",
                             "X-Shopify-Shop-Api-Call-Limit: 40",
                             "RateLimit: \"default\";r=-1;t=30",
                             "RateLimit: \"open;r=0;t=30",
                             "RateLimit: \"default\";r=0;t=30\nAge: 12"};
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        assert_reads(replies[i], "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ietf_drafts_are_read),
        cmocka_unit_test(the_model_apis_are_read),
        cmocka_unit_test(the_other_families_are_read),
        cmocka_unit_test(an_instant_is_measured_on_the_receivers_clock),
        cmocka_unit_test(nonsense_and_cached_replies_are_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
