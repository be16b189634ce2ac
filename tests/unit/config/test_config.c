/* Options from the C API and from the environment. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/config.h"
#include "config/option.h"
#include "sink/http/settings.h"
#include "source/kafka/settings.h"
#include "source/sqs/settings.h"
#include "source/table/settings.h"

#include <cmocka.h>

static weir_config *config;
static const struct settings *settings;
static weir_error error;
static struct arena arena;

static int start_afresh(void **state)
{
    (void)state;
    clearenv();
    config = weir_config_new();
    settings = config_settings(config);
    return 0;
}

static int clean_up(void **state)
{
    (void)state;
    weir_config_free(config);
    arena_free(&arena);
    return 0;
}

/* The settings as the adapter with these options would be given them. */
static const struct settings *given_to(const struct option_set *options)
{
    static struct settings given;
    assert_int_equal(config_fill(config, options, &arena, &given.of_source, NULL), WEIR_OK);
    given.of_sink = given.of_source;
    return &given;
}

#define OWN(kind) kind##_settings(given_to(&kind##_option_set))

static void set(const char *option, const char *value)
{
    if (weir_config_set(config, option, value, &error) != WEIR_OK) {
        fail_msg("%s", error.message);
    }
}

static void assert_refused(const char *option, const char *value, const char *message)
{
    assert_int_equal(weir_config_set(config, option, value, &error), WEIR_INVALID);
    if (!strstr(error.message, message)) {
        fail_msg("\"%s\" lacks \"%s\"", error.message, message);
    }
}

static void a_new_config_has_the_documented_defaults(void **state)
{
    (void)state;
    assert_int_equal(settings->concurrency, 10);
    assert_int_equal(settings->max_in_flight, AUTOMATIC);
    assert_int_equal(settings->max_bytes, 64 * MIB);
    assert_int_equal(settings->backoff.range.first, WEIR_SECONDS(1));
    assert_int_equal(settings->backoff.range.max, WEIR_SECONDS(60));
    assert_int_equal(settings->timeout, WEIR_SECONDS(300));
    assert_int_equal(settings->until_idle, WEIR_FOREVER);
    assert_int_equal(settings->cost.fixed, 1);
    assert_int_equal(settings->logger.level, WEIR_LOG_INFO);
    assert_true(OWN(sqs)->verify_md5);
    assert_null(settings->rate);
}

static void what_depends_on_the_source_is_left_undecided(void **state)
{
    (void)state;
    assert_null(settings->sink);
    assert_null(OWN(table)->id_column);
    assert_null(OWN(http)->ack_status);
    assert_int_equal(settings->batch + settings->attempts, 0);
    assert_int_equal(settings->max_outage, 0);
    assert_int_equal(settings->order, ORDER_DEFAULT);
    assert_int_equal(settings->dead_letter, DEAD_LETTER_DEFAULT);
}

static void every_default_that_is_a_value_is_accepted(void **state)
{
    (void)state;
    const struct option *option;
    for (size_t i = 0; (option = option_at(i)); i++) {
        if (option->about.initial && !option->by_source) {
            set(option->about.name, option->about.initial);
        }
    }
}

static void each_choice_is_stored_as_its_own_constant(void **state)
{
    (void)state;
    set("mode", "ALWAYS_POLL_MAX_MESSAGES");
    set("Order", "All");
    set("unmatched", "return");
    set("dead_letter", "drop");
    set("envelope", "lambda");
    set("limitOutage", "share");
    set("log-level", "warn");
    assert_int_equal(settings->mode, WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES);
    assert_int_equal(settings->order, ORDER_ALL);
    assert_int_equal(settings->unmatched, UNMATCHED_RETURN);
    assert_int_equal(settings->dead_letter, DEAD_LETTER_DROP);
    assert_int_equal(OWN(http)->envelope, ENVELOPE_LAMBDA);
    assert_int_equal(settings->limit_outage, LIMIT_OUTAGE_SHARE);
    assert_int_equal(settings->logger.level, WEIR_LOG_WARNING);
    assert_string_equal(weir_config_get(config, "mode", 0), "always-poll-max-messages");
}

static void compound_values_are_taken_apart(void **state)
{
    (void)state;
    set("filter", "/type = order, refund");
    set("backoff", "250ms .. 1.5s");
    set("cost", "attr:weight");
    assert_string_equal(settings->filter.selector.name, "/type");
    assert_int_equal(settings->filter.values.count, 2);
    assert_string_equal(settings->filter.values.items[1], "refund");
    assert_int_equal(settings->backoff.range.first, WEIR_MILLIS(250));
    assert_int_equal(settings->backoff.range.max, WEIR_MILLIS(1500));
    assert_int_equal(settings->cost.selector.kind, SELECT_ATTRIBUTE);
    set("backoff", "5s, 5min,2h");
    assert_int_equal(retry_delay(&settings->backoff, 2, &(uint64_t){0}), WEIR_SECONDS(300));
    assert_int_equal(retry_delay(&settings->backoff, 9, &(uint64_t){0}), WEIR_SECONDS(7200));
    set("cost", "bytes");
    assert_int_equal(settings->cost.kind, COST_BYTES);
    assert_int_equal(settings->cost.selector.kind, SELECT_NOTHING);
}

static void a_wrong_value_is_told_its_remedy_and_changes_nothing(void **state)
{
    (void)state;
    set("concurrency", "7");
    assert_refused("concurrency", "0", "concurrency: \"0\" must be a whole number from 1 to 10000");
    assert_refused("concurrency", "99999999999999999999999", "or auto");
    assert_refused("rate", "50", "50/s");
    assert_refused("timeout", "30", "needs a unit");
    assert_refused("max-outage", "0", "or never");
    assert_refused("max-bytes", "0", "must be from 1B");
    assert_refused("backoff", "5s..1s", "such as 1s..60s");
    assert_refused("order", "keys", "one of none|key|all");
    assert_refused("follow", "maybe", "true or false");
    assert_refused("filter", "/type", "such as /type=order,refund");
    assert_refused("key", "tenant", "such as /tenant/id");
    assert_refused("cost", "0", "or bytes");
    assert_refused("listen", "localhost", "such as 9090");
    assert_refused("listen", "::1:80", "[::1]:9090");
    assert_refused("source", " ", "the value is empty");
    assert_int_equal(settings->concurrency, 7);
    assert_int_equal(settings->timeout, WEIR_SECONDS(300));
}

static void an_unknown_option_gets_a_suggestion(void **state)
{
    (void)state;
    assert_refused("raet", "1/s", "raet: no such option; did you mean rate?");
    assert_refused("concurency", "1", "did you mean concurrency?");
    assert_refused("in-flight", "1", "did you mean max-in-flight?");
    assert_refused("headers", "a: b", "did you mean header?");
    assert_refused("zzz", "1", "`weir --help` lists them");
}

static void no_error_shows_a_secret(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"header", "Bearer hunter2"},           {"header", "Authorization: hunter2\nX: y"},
        {"header", "Authorization: ${hunter2"}, {"stoer", "postgres://u:hunter2@h"},
        {"store=postgres://u:hunter2@h", "x"},  {"kafka.sasl.password=hunter2", "x"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(weir_config_set(config, cases[i][0], cases[i][1], &error), WEIR_INVALID);
        assert_null(strstr(error.message, "hunter2"));
    }
}

static void null_restores_the_default(void **state)
{
    (void)state;
    set("concurrency", "auto");
    assert_true(config_is_set(config, "concurrency"));
    assert_int_equal(settings->concurrency, AUTOMATIC);
    set("concurrency", NULL);
    assert_false(config_is_set(config, "concurrency"));
    assert_int_equal(settings->concurrency, 10);
}

static void a_header_or_property_replaces_only_its_namesake(void **state)
{
    (void)state;
    setenv("TOKEN", "${SECRET}", 1);
    set("header", "authorization: old");
    set("header", "X-A: 1");
    set("header", "Authorization: Bearer ${TOKEN}");
    set("kafka.client.id", "a");
    set("kafka.debug", "all");
    set("kafka.client.id", "b=c");
    set("kafka.debug", NULL);
    assert_int_equal(OWN(http)->headers.count, 2);
    assert_string_equal(OWN(http)->headers.items[1], "Authorization: Bearer ${SECRET}");
    assert_int_equal(OWN(kafka)->properties.count, 1);
    assert_string_equal(OWN(kafka)->properties.items[0], "client.id=b=c");
    assert_string_equal(weir_config_get(config, "kafka.client.id", 0), "b=c");
}

static void there_is_room_for_a_hundred_headers(void **state)
{
    (void)state;
    for (int i = 0; i < 100; i++) {
        char header[24];
        snprintf(header, sizeof header, "X-%d: v", i);
        set("header", header);
    }
    set("header", "X-5: again");
    assert_refused("header", "X-100: v", "at most 100");
    assert_int_equal(OWN(http)->headers.count, 100);
}

static void a_copy_outlives_its_original(void **state)
{
    (void)state;
    weir_config *copy;
    set("header", "X-A: $${KEPT}");
    set("kafka.client.id", "a");
    set("filter", "/a=b");
    assert_int_equal(weir_config_set_from(config, "--rate", "rate", "5/s", NULL), WEIR_OK);
    assert_int_equal(config_copy(&copy, config, NULL), WEIR_OK);
    weir_config_free(config);
    config = copy;
    settings = config_settings(copy);
    assert_string_equal(OWN(http)->headers.items[0], "X-A: ${KEPT}");
    assert_string_equal(OWN(kafka)->properties.items[0], "client.id=a");
    assert_string_equal(settings->filter.values.items[0], "b");
    assert_string_equal(config_place(copy, "rate"), "--rate");
    assert_string_equal(config_place(copy, "batch"), "batch");
}

static void variables_set_their_options(void **state)
{
    (void)state;
    setenv("WEIR_MAX_IN_FLIGHT", "40", 1);
    setenv("WEIR_KAFKA_LOG__LEVEL", "3", 1);
    setenv("WEIR_KAFKA_SASL_PASSWORD", "p", 1);
    setenv("WEIR_HEADER", "A: 1\r\n\nB: 2\n", 1);
    setenv("WEIR_RATE", "", 1);
    assert_int_equal(weir_config_read_environment(config, &error), WEIR_OK);
    assert_int_equal(settings->max_in_flight, 40);
    assert_string_equal(config_place(config, "max-in-flight"), "WEIR_MAX_IN_FLIGHT");
    assert_string_equal(weir_config_get(config, "kafka.log_level", 0), "3");
    assert_string_equal(weir_config_get(config, "kafka.sasl.password", 0), "p");
    assert_int_equal(OWN(http)->headers.count, 2);
    assert_null(settings->rate);
}

static void the_variables_of_a_parent_or_of_kubernetes_are_passed_over(void **state)
{
    (void)state;
    const char *const names[] = {
        "WEIR_MESSAGE_ID", "WEIR_MESSAGE_KEY",  "WEIR_MESSAGE_ATTEMPT", "WEIR_MESSAGE_ATTR_RATE",
        "WEIR_PORT",       "WEIR_SERVICE_HOST", "WEIR_KAFKA_PORT",      "WEIR_KAFKA_SERVICE_HOST",
        "WEIR_DATE",       "WEIR_HOME",         "WEIR_VERSION",         "WEIR_",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        setenv(names[i], "x", 1);
    }
    assert_int_equal(weir_config_read_environment(config, &error), WEIR_OK);
    assert_null(weir_config_get(config, "kafka.*", 0));
    assert_null(weir_config_get(config, "key", 0));
}

static void a_mistyped_variable_gets_a_suggestion(void **state)
{
    (void)state;
    setenv("WEIR_MAX_IN_FLIGTH", "5", 1);
    assert_int_equal(weir_config_read_environment(config, &error), WEIR_INVALID);
    assert_non_null(strstr(error.message, "did you mean WEIR_MAX_IN_FLIGHT?"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_afresh, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_new_config_has_the_documented_defaults),
        TEST(what_depends_on_the_source_is_left_undecided),
        TEST(every_default_that_is_a_value_is_accepted),
        TEST(each_choice_is_stored_as_its_own_constant),
        TEST(compound_values_are_taken_apart),
        TEST(a_wrong_value_is_told_its_remedy_and_changes_nothing),
        TEST(an_unknown_option_gets_a_suggestion),
        TEST(no_error_shows_a_secret),
        TEST(null_restores_the_default),
        TEST(a_header_or_property_replaces_only_its_namesake),
        TEST(there_is_room_for_a_hundred_headers),
        TEST(a_copy_outlives_its_original),
        TEST(variables_set_their_options),
        TEST(the_variables_of_a_parent_or_of_kubernetes_are_passed_over),
        TEST(a_mistyped_variable_gets_a_suggestion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
