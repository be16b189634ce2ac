/* Templates: what each place makes of a value, and that no value changes the shape of a request. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/random.h"
#include "client/url.h"
#include "port/conceal.h"
#include "port/template.h"

#include <cmocka.h>

static struct arena arena;
static struct template template;

#define TEXT(text)                                                                                 \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

static struct attribute attributes[] = {
    {.name = TEXT("n"), .value = TEXT("007")},
    {.name = TEXT("raw"), .value = TEXT("\xFF")},
    {.name = TEXT("blob"), .value = TEXT("\xFF"), .binary = true}};
static struct attribute columns[] = {
    {.name = TEXT("price"), .value = TEXT("1.50"), .type = TEXT(COLUMN_JSON)},
    {.name = TEXT("doc"), .value = TEXT("{\"a\":\n1}"), .type = TEXT(COLUMN_JSON)},
    {.name = TEXT("nan"), .value = TEXT("NaN"), .type = TEXT(COLUMN_JSON)},
    {.name = TEXT("none"), .value = TEXT(""), .type = TEXT(COLUMN_NULL)}};
static weir_message message = {
    .id = TEXT("m1"),
    .body = TEXT("{\"s\":\"a \\\"b\\\"/{{/n}}\",\"n\":12345678901234567890.10,\"o\":{\"k\":[1]},"
                 "\"null\":null,\"dot\":\".\",\"url\":\" https://u:p@h.example/x/ \","
                 "\"query\":\"http://h/?a\",\"host\":\"h.example:81\"}"),
    .attributes = {attributes, COUNT_OF(attributes)},
    .columns = {columns, COUNT_OF(columns)}};

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

/* The text, or "!" and the error. */
static const char *render_for(const weir_message *from, enum template_syntax syntax,
                              const char *text)
{
    struct template_source source = {
        .option = "it", .text = bytes_of(text), .syntax = syntax, .strict = syntax == SYNTAX_JSON};
    struct message_view view = {.message = from};
    struct buffer out = {0};
    weir_error error;
    weir_status status = template_compile(&template, &arena, source, &error);
    if (status == WEIR_OK) {
        status = template_render(&template, &view, &out, &error);
    }
    weir_bytes result = status == WEIR_OK ? arena_copy(&arena, buffer_bytes(&out))
                                          : arena_format(&arena, "!%s", error.message);
    view_free(&view);
    buffer_free(&out);
    return result.data;
}

/* An expected error need only be part of the real one. */
static void expect(enum template_syntax syntax, const char *text, const char *expected)
{
    const char *result = render_for(&message, syntax, text);
    if (*expected != '!' || *result != '!' || !strstr(result, expected + 1)) {
        assert_string_equal(result, expected);
    }
}

static void json_takes_text_inside_quotes_and_values_outside(void **state)
{
    (void)state;
    expect(SYNTAX_JSON, "[\"<{{/s}}>\", {{ /s }}]",
           "[\"<a \\\"b\\\"/{{/n}}>\", \"a \\\"b\\\"/{{/n}}\"]");
    expect(SYNTAX_JSON, "{\"n\":{{/n}}}", "{\"n\":12345678901234567890.10}");
    expect(SYNTAX_JSON, "[{{/o}},\"\\\"{{/o}}\"]", "[{\"k\":[1]},\"\\\"{\\\"k\\\":[1]}\"]");
    expect(SYNTAX_JSON, "[{{attr:n}},{{message:id}},{{attr:blob}}]", "[\"007\",\"m1\",\"/w==\"]");
    expect(SYNTAX_JSON, "[{{column:price}},{{column:doc}},{{column:nan}}]",
           "[1.50,{\"a\": 1},\"NaN\"]");
    expect(SYNTAX_JSON, "{{message:body}}", message.body.data);
    expect(SYNTAX_JSON, "{{attr:raw}}", "!{{attr:raw}} is not UTF-8");
    expect(SYNTAX_JSON_LINES, "{\"id\":{{message:id}}}\n{{/o}}", "{\"id\":\"m1\"}\n{\"k\":[1]}");
}

static void a_missing_value_is_named_unless_it_is_optional(void **state)
{
    (void)state;
    expect(SYNTAX_JSON, "{{/o/x}}", "!it: {{/o/x}} is missing");
    expect(SYNTAX_TEXT, "{{message:key}}", "!{{message:key}} is missing");
    expect(SYNTAX_JSON, "\"{{column:none}}\"", "!{{column:none}} is null");
    expect(SYNTAX_JSON, "[{{/null}},{{column:none}},{{/x?}},\"{{/x?}}{{/null?}}\"]",
           "[null,null,null,\"\"]");
    weir_message line = {.body = TEXT("00123 and \"more\"")};
    assert_non_null(strstr(render_for(&line, SYNTAX_TEXT, "{{/a?}}"), "cannot be read: not JSON"));
    assert_string_equal(render_for(&line, SYNTAX_JSON, "{{message:body}}"),
                        "\"00123 and \\\"more\\\"\"");
}

static void json_that_a_value_could_break_is_refused(void **state)
{
    (void)state;
    static const char *const broken[] = {"{\"a\": -{{/n}}}",  "[{{/n}}{{/n}}]", "\"\\{{/s}}\"",
                                         "\"\\u00{{/s}}41\"", "{ {{/s}}: 1}",   "{\"a\": 1",
                                         "a={{/s}}"};
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        expect(SYNTAX_JSON, broken[i], "!it is not JSON");
    }
    expect(SYNTAX_JSON, "{\"role\": 1, \"{{/s}}\" : 2}", "!a member's name");
    expect(SYNTAX_JSON, "{\"a\": \"{{/dot}}\", \"b\": 2}", "{\"a\": \".\", \"b\": 2}");
}

static void other_places_have_their_own_escapes(void **state)
{
    (void)state;
    expect(SYNTAX_FORM, "a={{/o}}&b=1", "a=%7B%22k%22%3A%5B1%5D%7D&b=1");
    expect(SYNTAX_XML, "<a>{{/o}}</a>", "<a>{&#34;k&#34;:[1]}</a>");
    expect(SYNTAX_HEADER, "{{column:doc}}", "{\"a\":%0A1}");
    expect(SYNTAX_TEXT, "{{{/dot}}} {{{{/dot}} {{{{{{/dot}}", "{.} {{/dot}} {{.");
    assert_int_equal(template_syntax_of(bytes_of("Application/Vnd.API+JSON ; v=1")), SYNTAX_JSON);
    assert_int_equal(template_syntax_of(bytes_of("text/plain; x=json")), SYNTAX_TEXT);
}

static void a_url_keeps_its_segments_and_its_host(void **state)
{
    (void)state;
    expect(SYNTAX_URL, "http://h/{{/host}}?q={{/dot}}&r={{/x?}}", "http://h/h.example%3A81?q=.&r=");
    expect(SYNTAX_URL, "http://h/a{{/dot}}/{{/dot}}b/..{{/dot}}", "http://h/a./.b/...");
    static const char *const vanishing[] = {"http://h/{{/dot}}", "http://h/{{/x?}}/a",
                                            "http://h/{{/dot}}.?a", "http://h/{{/dot}}{{/dot}}/a"};
    for (size_t i = 0; i < COUNT_OF(vanishing); i++) {
        expect(SYNTAX_URL, vanishing[i], "!segment");
    }
    expect(SYNTAX_URL, "{{/url}}/{{message:id}}", "https://u:p@h.example/x/m1");
    expect(SYNTAX_URL, "{{/query}}/a", "!has a query");
    expect(SYNTAX_URL, "{{/host}}", "!is not an http:// or https:// URL");
    expect(SYNTAX_URL, "{{/url}}.example.com", "!a whole URL");
    expect(SYNTAX_URL, "https://{{/host}}/a", "https://h.example:81/a");
    expect(SYNTAX_URL, "https://{{/host}}.example.com", "!cannot be part of a host");
}

static void a_url_knows_how_much_of_its_host_is_fixed(void **state)
{
    (void)state;
    static const struct {
        const char *url;
        bool host_varies, domain_varies;
    } cases[] = {{"https://h/{{/a}}", false, false},
                 {"https://h?a={{/a}}@b", false, false},
                 {"https://{{/a}}:{{/b}}@h/", false, false},
                 {"https://h:{{/a}}/", true, false},
                 {"https://u:p@{{/a}}-x.example.com:{{/b}}/", true, false},
                 {"https://{{/a}}.com/a.b.c", true, true},
                 {"https://{{/a}}example.com", true, true},
                 {"https://example.com{{/a}}", true, true},
                 {"https://{{/a}}.example.com.{{/b}}", true, true},
                 {"https:///{{/a}}", true, true},
                 {"https://{{/a}}.0.0.1", true, true},
                 {"{{/a}}/x", true, true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        render_for(&message, SYNTAX_URL, cases[i].url);
        assert_int_equal(template.host_varies, cases[i].host_varies);
        assert_int_equal(template.domain_varies, cases[i].domain_varies);
    }
}

static void what_only_looks_like_a_placeholder_gets_its_right_spelling(void **state)
{
    (void)state;
    expect(SYNTAX_JSON, "\"{{user.name}}\"", "!write {{/user/name}}");
    expect(SYNTAX_JSON, "\"{{/a\"", "!at byte 2 starts no placeholder");
    expect(SYNTAX_TEXT, "{{message:size}}", "!is not a selector");
    expect(SYNTAX_URL, "http://h/{key}", "http://h/{key}");
    assert_non_null(strstr(template.warning, "write {{message:key}}"));
    expect(SYNTAX_HEADER, "{{text}}", "{{text}}");
    assert_non_null(strstr(template.warning, "write {{/text}}"));
    expect(SYNTAX_JSON, "{\"a\":{},\"b\":\"${x} {1}\"}", "{\"a\":{},\"b\":\"${x} {1}\"}");
    assert_null(template.warning);
    expect(SYNTAX_URL, "http://h/?key=${API_KEY}", "http://h/?key=${API_KEY}");
    assert_non_null(template.warning);
    assert_non_null(strstr(template.warning, "${API_KEY} is sent as it is"));
    expect(SYNTAX_JSON, "@body.json", "!body-file");
    expect(SYNTAX_TEXT, "{{/Host}}", "!is missing, but there is \"host\"");
}

static void a_wrapper_has_its_word_once(void **state)
{
    (void)state;
    static const char *const texts[] = {"{\"in\": {{items}}}", "[]", "\"{{items}}\"",
                                        "[{{items}},{{/a}}]", "[{{items}},{{items}}]"};
    weir_bytes before;
    weir_bytes after;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct template_source source = {.option = "it", .text = bytes_of(texts[i])};
        assert_int_equal(template_compile_wrapper(&before, &after, &arena, source, "items", NULL),
                         i == 0 ? WEIR_OK : WEIR_INVALID);
    }
    assert_true(bytes_is(before, "{\"in\": ") && bytes_is(after, "}"));
}

static weir_bytes awkward_text(uint64_t *random)
{
    static const char *const pieces[] = {
        "\"", "\\",   "/",    ".", "..", "?",  "#",          "&",   "=",        "@",
        ":",  "%2e",  "\r\n", " ", "{{", "}}", "{{attr:v}}", "},{", "\xC3\xA9", "\xF0\xAD\xA0\x80",
        "a",  "\x01", ""};
    struct buffer text = {0};
    for (uint64_t left = random_below(random, 5); left > 0; left--) {
        const char *piece = pieces[random_below(random, COUNT_OF(pieces))];
        buffer_add(&text, (weir_bytes){piece, MAX(strlen(piece), 1)}); /* the last is a NUL */
    }
    weir_bytes copy = arena_copy(&arena, buffer_bytes(&text));
    buffer_free(&text);
    return copy;
}

static size_t count_of(const char *text, const char *characters)
{
    size_t count = 0;
    for (; (text = strpbrk(text, characters)); text++) {
        count++;
    }
    return count;
}

static void assert_json_keeps_its_shape(const weir_message *from, weir_bytes value)
{
    struct json_parser parser = {0};
    json *root;
    const char *text = render_for(from, SYNTAX_JSON, "[\"{{attr:v}}\",{\"k\":{{attr:v}}}]");
    assert_int_equal(json_parse_strictly(&parser, bytes_of(text), &root, NULL), WEIR_OK);
    assert_int_equal(json_length(root), 2);
    assert_true(bytes_equal(json_string(json_at_pointer(root, "/0")), value));
    assert_true(bytes_equal(json_string(json_at_pointer(root, "/1/k")), value));
    json_parser_free(&parser);
}

/* libcurl, which sends it, is the judge. */
static void assert_url_keeps_its_shape(const weir_message *from, weir_bytes value)
{
    struct url url;
    const char *text = render_for(from, SYNTAX_URL, "http://h/a/{{attr:v}}/b?c={{attr:v}}&d");
    assert_int_equal(*text == '!',
                     value.size == 0 || bytes_is(value, ".") || bytes_is(value, ".."));
    if (*text != '!') {
        assert_int_equal(url_parse(&url, &arena, text, NULL), WEIR_OK);
        assert_true(count_of(url.path, "/") == 3 && count_of(url.query, "&=") == 2 &&
                    !url.fragment);
    }
    text = render_for(from, SYNTAX_URL, "http://{{attr:v}}.example.com/a");
    if (*text != '!' && url_parse(&url, &arena, text, NULL) == WEIR_OK) {
        assert_string_equal(url.text + strlen(url.text) - strlen(".example.com/a"),
                            ".example.com/a");
        assert_true(!url.user && !url.query && count_of(url.path, "/") == 1);
    }
}

static void no_value_changes_the_shape_of_a_request(void **state)
{
    uint64_t random = 1;
    for (int round = 0; round < 3000; round++) {
        struct attribute value = {.name = TEXT("v"), .value = awkward_text(&random)};
        weir_message from = {.attributes = {&value, 1}};
        assert_json_keeps_its_shape(&from, value.value);
        assert_url_keeps_its_shape(&from, value.value);
        assert_int_equal(count_of(render_for(&from, SYNTAX_FORM, "a={{attr:v}}&b"), "&= +"), 2);
        assert_int_equal(count_of(render_for(&from, SYNTAX_HEADER, "{{attr:v}};"), "\r\n\x01;"), 1);
        free_arena(state);
    }
}

static const char *concealed(const char *body, const char *selector, enum concealment how)
{
    struct named_part part = {.secrecy = PART_WITHHELD};
    weir_message row = {.body = bytes_of(body), .is_row = true};
    assert_int_equal(selector_parse(&arena, bytes_of(selector), &part.selector, NULL), WEIR_OK);
    assert_true(message_conceal(&row, &part, how, &arena));
    return row.body.data;
}

static void a_secret_is_starred_or_left_out_wherever_it_lies(void **state)
{
    (void)state;
    static const char body[] = "{\"Key\":\"s\",\"a/b\":[1.10,\"https:\\/\\/h\\/s?t\"]}";
    assert_string_equal(concealed(body, "column:key", CONCEAL_LEAVE_OUT),
                        "{\"a/b\":[1.10,\"https://h/s?t\"]}");
    assert_string_equal(concealed(body, "/a~1b/1", CONCEAL_STAR),
                        "{\"Key\":\"s\",\"a/b\":[1.10,\"https://h/***\"]}");
    assert_string_equal(concealed(body, "/a~1b/1", CONCEAL_LEAVE_OUT),
                        "{\"Key\":\"s\",\"a/b\":[1.10,null]}");
    assert_string_equal(concealed(body, "/x/y", CONCEAL_STAR), body);
    assert_string_equal(concealed("{\"Key\":\"s\",", "/Key", CONCEAL_STAR), STARS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_takes_text_inside_quotes_and_values_outside),
        cmocka_unit_test(a_missing_value_is_named_unless_it_is_optional),
        cmocka_unit_test(json_that_a_value_could_break_is_refused),
        cmocka_unit_test(other_places_have_their_own_escapes),
        cmocka_unit_test(a_url_keeps_its_segments_and_its_host),
        cmocka_unit_test(a_url_knows_how_much_of_its_host_is_fixed),
        cmocka_unit_test(what_only_looks_like_a_placeholder_gets_its_right_spelling),
        cmocka_unit_test(a_wrapper_has_its_word_once),
        cmocka_unit_test(no_value_changes_the_shape_of_a_request),
        cmocka_unit_test(a_secret_is_starred_or_left_out_wherever_it_lies),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
