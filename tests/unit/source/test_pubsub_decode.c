/* Reading a pull's reply. */
#include <setjmp.h>
#include <stdarg.h>

#include "source/pubsub/pubsub.h"

#include <cmocka.h>

static const struct settings settings;
static struct subscription subscription = {.settings = &settings};
static struct fetch fetch;

static const char reply[] =
    "{ \"new\": [1.5e3, true, null, {\"receivedMessages\": \"]}\"}],\r\n \"receivedMessages\": [\n"
    "  {\"message\": {\"orderingKey\": \"k\\\\\", \"d\\u0061ta\": \"\\/w\\u003d\\u003d\",\n"
    "     \"attributes\": {\"a\\\"\": \"\\ud83d\\ude00\\n\", \"\": \"\"}, \"messageId\": \"1\",\n"
    "     \"publishTime\": \"2026-01-02T03:04:05.6789Z\"}, \"deliveryAttempt\": 3, \"ackId\": "
    "\"x\"},\n"
    "  {\"ackId\":\"y\",\"message\":{\"messageId\":\"2\",\"data\":null,\"attributes\":null}}]}";

static int clean_up(void **state)
{
    (void)state;
    arena_free(&fetch.batch.arena);
    json_parser_free(&subscription.parser);
    return 0;
}

static weir_status decode(weir_bytes text)
{
    clean_up(NULL);
    fetch = (struct fetch){.max_messages = 2};
    return pubsub_decode(&subscription, text, &fetch, NULL);
}

static void escapes_blanks_and_unknown_members_change_nothing(void **state)
{
    (void)state;
    assert_int_equal(decode(bytes_of(reply)), WEIR_OK);
    assert_int_equal(fetch.batch.count, 2);
    const weir_message *full = fetch.batch.first;
    assert_string_equal(full->receipt.data, "x");
    assert_string_equal(full->id.data, "1");
    assert_string_equal(full->key.data, "k\\");
    assert_true(bytes_is(full->body, "\xFF"));
    assert_int_equal(full->attributes.count, 2);
    assert_string_equal(attributes_find(&full->attributes, "a\"").data, "\xF0\x9F\x98\x80\n");
    assert_int_equal(full->sent_at, 1767323045678);
    assert_int_equal(full->receive_count, 3);
    const weir_message *bare = fetch.batch.last;
    assert_null(bare->defect);
    assert_int_equal(bare->body.size + bare->key.size + bare->attributes.count, 0);
}

static void a_reply_that_is_cut_anywhere_is_refused(void **state)
{
    (void)state;
    for (size_t size = 0; size < strlen(reply); size++) {
        assert_int_equal(decode((weir_bytes){reply, size}), WEIR_INVALID);
    }
}

static void what_is_not_json_is_refused(void **state)
{
    (void)state;
    const char *texts[] = {"{}{}",     "{,}",          "{\"a\":1,}",      "{\"a\" 1}",
                           "{\"a\":}", "{\"a\":[1,]}", "{\"a\":[1 2]}",   "{\"a\":[}}",
                           "{a:1}",    "{\"a\":nope}", "{\"a\":\"\\x\"}", "{\"a\":{} \"b\":1}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_int_equal(decode(bytes_of(texts[i])), WEIR_INVALID);
    }
}

static void deep_nesting_is_refused_and_endless_attributes_are_a_defect(void **state)
{
    (void)state;
    struct buffer text = {0};
    buffer_add_text(&text, "{\"a\":");
    for (int i = 0; i < 1000000; i++) {
        buffer_add_char(&text, '[');
    }
    assert_int_equal(decode(buffer_bytes(&text)), WEIR_INVALID);

    buffer_clear(&text);
    buffer_add_text(&text, "{\"receivedMessages\":[{\"ackId\":\"x\",\"message\":{\"attributes\":{");
    for (int i = 0; i < 300; i++) {
        buffer_format(&text, "%s\"%d\":\"\"", i > 0 ? "," : "", i);
    }
    buffer_add_text(&text, "},\"messageId\":\"1\"}}]}");
    assert_int_equal(decode(buffer_bytes(&text)), WEIR_OK);
    assert_string_equal(fetch.batch.first->defect, "it has more than 256 attributes");
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_blanks_and_unknown_members_change_nothing),
        cmocka_unit_test(a_reply_that_is_cut_anywhere_is_refused),
        cmocka_unit_test(what_is_not_json_is_refused),
        cmocka_unit_test(deep_nesting_is_refused_and_endless_attributes_are_a_defect),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
