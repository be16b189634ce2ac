#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/json.h"
#include "port/results.h"

static void expect_line(weir_message *message, const struct named_part *named, const char *wanted)
{
    struct buffer line = {0};
    results_write_lines(&line, &message, 1, named);
    assert_string_equal(line.data, wanted);
    buffer_free(&line);
}

static void expect_result(const char *result, const char *member)
{
    struct buffer wanted = {0};
    buffer_format(&wanted, "{\"id\":\"7\",\"input\":\"\",%s}\n", member);
    expect_line(&(weir_message){.id = bytes_of("7"), .result = bytes_of(result)}, NULL,
                wanted.data);
    buffer_free(&wanted);
}

static void json_is_nested_on_one_line_as_it_was_spelled(void **state)
{
    (void)state;
    expect_result("\xEF\xBB\xBF{\r\n  \"a b\" : [ 1.50 , -0, 12345678901234567890123, 1E+2 ],\n"
                  "\t\"\\u00e9\\\"\": { }, \"\xC3\xA9\": [ [ ], null, true, false ]\n}\n",
                  "\"result\":{\"a b\":[1.50,-0,12345678901234567890123,1E+2],"
                  "\"\\u00e9\\\"\":{},\"\xC3\xA9\":[[],null,true,false]}");
    expect_result("42\n", "\"result\":42");
}

static void anything_else_is_a_string_or_base64(void **state)
{
    (void)state;
    expect_result(NULL, "\"result\":null");
    expect_result("", "\"result\":\"\"");
    expect_result("yes\n", "\"result\":\"yes\\n\"");
    expect_result("\xFF\x01", "\"result_base64\":\"/wE=\"");
    expect_result("\"\xFF\"", "\"result_base64\":\"Iv8i\"");
    static const char *const near_misses[] = {
        "007",    "1.",      "-",         "1e",    "NaN",     "tru",        "1 2",        "1,2",
        "[1,]",   "[1}",     "[1",        "{1:2}", "{\"a\"}", "{\"a\":1,}", "{}{}",       "\"a",
        "\"\n\"", "\"\\x\"", "\"\\u12\"", "\"\\",  "]",       " ",          "1},\"id\":{"};
    for (size_t i = 0; i < COUNT_OF(near_misses); i++) {
        struct buffer member = {0};
        buffer_add_text(&member, "\"result\":");
        json_write_string(&member, bytes_of(near_misses[i]));
        expect_result(near_misses[i], member.data);
        buffer_free(&member);
    }
}

static void json_that_is_nested_too_deeply_is_not_copied(void **state)
{
    (void)state;
    char text[2 * (JSON_MAX_DEPTH + 1)];
    struct buffer out = {0};
    memset(text, '[', sizeof text / 2);
    memset(text + sizeof text / 2, ']', sizeof text / 2);
    assert_false(json_write_compact(&out, (weir_bytes){text, sizeof text}));
    assert_true(json_write_compact(&out, (weir_bytes){text + 1, sizeof text - 2}));
    buffer_free(&out);
}

static void a_replay_says_so_and_a_secret_is_starred(void **state)
{
    (void)state;
    struct named_part secret = {.selector = {.kind = SELECT_POINTER, .name = "/s"},
                                .secrecy = PART_WITHHELD};
    weir_message message = {
        .id = bytes_of("7"), .body = bytes_of("{\"s\": \"whsec_1\", \"n\": 1}"), .replay = true};
    expect_line(
        &message, &secret,
        "{\"id\":\"7\",\"input\":{\"s\":\"***\",\"n\":1},\"result\":null,\"replay\":true}\n");
}

static void an_input_keeps_its_url_unless_that_has_a_password(void **state)
{
    (void)state;
    struct named_part url = {.selector = {.kind = SELECT_POINTER, .name = "/u"},
                             .secrecy = PART_SECRET};
    weir_message message = {.id = bytes_of("7"), .body = bytes_of("{\"u\":\"http://h/@a?b\"}")};
    expect_line(&message, &url,
                "{\"id\":\"7\",\"input\":{\"u\":\"http://h/@a?b\"},\"result\":null}\n");
    message.body = bytes_of("{\"u\":\"http://a:b@h/\"}");
    expect_line(&message, &url, "{\"id\":\"7\",\"input\":{\"u\":\"***\"},\"result\":null}\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_nested_on_one_line_as_it_was_spelled),
        cmocka_unit_test(anything_else_is_a_string_or_base64),
        cmocka_unit_test(json_that_is_nested_too_deeply_is_not_copied),
        cmocka_unit_test(a_replay_says_so_and_a_secret_is_starred),
        cmocka_unit_test(an_input_keeps_its_url_unless_that_has_a_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
