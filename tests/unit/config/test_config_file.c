/* Options from YAML. */
/* link: -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc */
#include <setjmp.h>
#include <stdarg.h>

#include "base/buffer.h"
#include "config/config.h"
#include "config/file.h"

#include <cmocka.h>

static weir_config *configs[MAX_KEYS];
static size_t count;
static weir_error error;

/* Counts down to the allocation that fails. */
static long allocations_left = -1;

void *__real_malloc(size_t size);
void *__real_calloc(size_t items, size_t size);
void *__real_realloc(void *old, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t items, size_t size);
void *__wrap_realloc(void *old, size_t size);

void *__wrap_malloc(size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t items, size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_calloc(items, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_realloc(old, size);
}

static int forget_configs(void **state)
{
    (void)state;
    while (count > 0) {
        weir_config_free(configs[--count]);
    }
    return 0;
}

static weir_status try_to_load(weir_bytes text)
{
    forget_configs(NULL);
    struct document document;
    weir_status status = document_parse(&document, "weir.yaml", text, &error);
    if (status == WEIR_OK) {
        status = config_load_document(configs, COUNT_OF(configs), &count, &document, &error);
        document_free(&document);
    }
    return status;
}

static void load(const char *text)
{
    if (try_to_load(bytes_of(text)) != WEIR_OK) {
        fail_msg("%s", error.message);
    }
}

static void assert_refused(const char *text, const char *message)
{
    assert_int_equal(try_to_load(bytes_of(text)), WEIR_INVALID);
    assert_int_equal(count, 0);
    if (!strstr(error.message, message) || strstr(error.message, "hunter2")) {
        fail_msg("\"%s\" lacks \"%s\", or shows a secret", error.message, message);
    }
}

static const char *get(size_t consumer, const char *option)
{
    const char *value = weir_config_get(configs[consumer], option, 0);
    return value ? value : "(default)";
}

static void a_file_as_people_save_it_reads_like_a_clean_one(void **state)
{
    (void)state;
    const char *const texts[] = {
        "source: a.jsonl\nmax-in-flight: 5",
        "\xEF\xBB\xBFsource: a.jsonl\r\n\r\nmax-in-flight: 5  \r\n",
        "---\n# options\n  Source: 'a.jsonl'\n  MAX_IN_FLIGHT: \"5\" # few\n...\n",
        "{\"source\": \"a.jsonl\", \"maxInFlight\": 5}",
        "source: >\n  a.jsonl\nmax-in-flight: 5\nrate:\nkey: ~\n---\n",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        load(texts[i]);
        assert_int_equal(count, 1);
        assert_string_equal(get(0, "source"), "a.jsonl");
        assert_int_equal(config_settings(configs[0])->max_in_flight, 5);
    }
    static const char utf16[] = "\xFF\xFEk\0e\0y\0:\0 \0/\0a\0\r\0\n\0";
    assert_int_equal(try_to_load((weir_bytes){utf16, sizeof utf16 - 1}), WEIR_OK);
    assert_string_equal(get(0, "key"), "/a");
}

static void an_error_names_its_line_and_its_remedy(void **state)
{
    (void)state;
    assert_refused("source: a\n\nrate: 50\n", "weir.yaml:3: rate: \"50\"");
    assert_refused("source: a\nsnik: stdout\n",
                   "weir.yaml:2: snik: no such option; did you mean sink");
    assert_refused("rate: 1/s\nRate: 2/s\n", "weir.yaml:2: Rate: given on line 1 too");
    assert_refused("consumers:\n\ta: 1\n", "weir.yaml:2: indented with a tab");
    assert_refused("```yaml\nsource: a\n```\n", "weir.yaml:1: a Markdown fence");
    assert_refused("name: a\nrate:\xC2\xA0"
                   "5/s\nkey: /a\n",
                   "weir.yaml:2: a no-break space");
    assert_refused("source: -\n", "weir.yaml:1: not YAML at column 9");
    assert_refused("name: a\nsource: caf\xE9\n", "weir.yaml:2: ");
    assert_refused("store:postgres://u:hunter2@h\n", "with a space after the colon");
    assert_refused("store:postgres://u:hunter2@h: x\n", "weir.yaml:1: store: no such");
    assert_refused("source: [a, b]\n", "weir.yaml:1: source: takes one value");
    assert_refused("source: \"a\\0b\"\n", "NUL");
    assert_refused("source: a\n---\nsource: b\n", "weir.yaml:3: a second document");
    assert_refused("consumer:\n  a:\n", "did you mean consumers?");
}

static void variables_expand_after_parsing(void **state)
{
    (void)state;
    setenv("TRICK", "a\nrate: ${EMPTY}", 1);
    setenv("EMPTY", "", 1);
    load("source: ${TRICK}\nbatch: ${UNSET:-7}\ntable: ${EMPTY:-t}\nkey-rate: ${EMPTY}\n"
         "sink: exec:echo $HOME $$ $${f%.txt} ${WEIR_MESSAGE_ID}\n");
    assert_string_equal(get(0, "source"), "a\nrate: ${EMPTY}");
    assert_string_equal(get(0, "batch"), "7");
    assert_string_equal(get(0, "table"), "t");
    assert_string_equal(get(0, "key-rate"), "(default)");
    assert_string_equal(get(0, "sink"), "exec:echo $HOME $$ ${f%.txt} ${WEIR_MESSAGE_ID}");
    assert_refused("\nstore: ${UNSET}\n", "weir.yaml:2: store: the variable UNSET is not set");
    assert_refused("store: ${A:hunter2}\n", "${NAME:-default}");
    assert_refused("store: ${A:-${B}}\n", "do not nest");
}

static void headers_properties_and_statuses_take_their_natural_forms(void **state)
{
    (void)state;
    const char *const headers[] = {
        "header: ['A: 1', 'B: 2']",
        "header:\n  A: 1\n  B: 2",
        "header:\n  - A: 1\n  - B: 2",
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        load(headers[i]);
        assert_string_equal(weir_config_get(configs[0], "header", 0), "A: 1");
        assert_string_equal(weir_config_get(configs[0], "header", 1), "B: 2");
    }
    load("kafka.client.id: a\nkafka:\n  sasl.username: b\nack-status: [200-204, 409]\n");
    assert_string_equal(get(0, "kafka.client.id"), "a");
    assert_string_equal(get(0, "kafka.sasl.username"), "b");
    assert_string_equal(get(0, "ack-status"), "200-204,409");
}

static void consumers_start_from_the_top_level_and_from_what_they_merge(void **state)
{
    (void)state;
    load("consumers:\n"
         "  a: &a {source: x, batch: 1, attempts: 2}\n"
         "  b: {batch: 3, <<: *a, concurrency: ~}\n"
         "concurrency: 4\n");
    assert_int_equal(count, 2);
    assert_string_equal(get(0, "concurrency"), "4");
    assert_string_equal(get(1, "name"), "b");
    assert_string_equal(get(1, "batch"), "3");
    assert_string_equal(get(1, "attempts"), "2");
    assert_string_equal(get(1, "concurrency"), "(default)");
    load("x-common: &c {batch: 9}\nconsumers:\n- {name: a, <<: [*c]}\n- name: b\n");
    assert_string_equal(get(0, "batch"), "9");
    assert_string_equal(get(1, "name"), "b");
    assert_refused("consumers:\n- source: a\n", "weir.yaml:2: this consumer needs a name");
    assert_refused("consumers: [{name: a}, {name: a}]", "two consumers are called a");
    assert_refused("consumers:\n  a:\n    listen: 80\n", "move it to the top level");
    assert_refused("consumers:\n", "at least 1");
}

static void a_named_limit_becomes_the_options_of_those_who_name_it(void **state)
{
    (void)state;
    load("limits:\n"
         "  api: 50/s\n"
         "  fleet: {rate: 9/s, limit-store: 'sqlite:l.db'}\n"
         "consumers: {a: {limit-name: api}, b: {limit-name: fleet}, c: }\n");
    assert_string_equal(get(0, "rate"), "50/s");
    assert_string_equal(config_place(configs[0], "rate"), "weir.yaml:2: rate");
    assert_string_equal(get(1, "limit-store"), "sqlite:l.db");
    assert_string_equal(get(2, "rate"), "(default)");
    assert_refused("limits: {api: 1/s}\nlimit-name: apo\n", "there is no \"apo\" under limits");
    assert_refused("limits: {api: 1/s}\nrate: api\n", "write \"limit-name: api\"");
    assert_refused("limits: {api: 1/s}\n", "no consumer uses this limit");
    assert_refused("limits: {api: 1/s}\nlimit-name: api\nrate: 2/s\n", "keep one of the two");
    assert_refused("limits: {api: {burst: 1}}\nlimit-name: api\n", "a limit takes rate");
    assert_refused("limits: {api: {key-rate: 1/s}}\nlimit-name: api\n", "needs a limit-store");
}

static void assert_too_much(const char *head, const char *piece, int times, const char *message)
{
    struct buffer text = {0};
    buffer_add_text(&text, head);
    for (int i = 0; i < times; i++) {
        const char *number = strchr(piece, '#');
        buffer_add(&text, (weir_bytes){piece, number ? (size_t)(number - piece) : strlen(piece)});
        if (number) {
            buffer_format(&text, "%d%s", i, number + 1);
        }
    }
    assert_refused(text.data, message);
    buffer_free(&text);
}

static void a_file_past_a_limit_is_refused(void **state)
{
    (void)state;
    assert_too_much("source: ", "[", 500000, "more than 16 deep");
    assert_too_much("", "- a\n", 60000, "more than 50000 values");
    assert_too_much("", "- &a# a\n", 1001, "1000 anchors");
    assert_too_much("consumers:\n", "  c#:\n", 257, "256 keys");
    assert_too_much("consumers:\n", "- name: c#\n", 257, "at most 256");
    assert_refused("&a {<<: *a}", "into itself");

    struct buffer head = {0};
    buffer_add_text(&head, "x-many: &many {");
    for (int i = 0; i < 250; i++) {
        buffer_format(&head, "x-%d: 1, ", i);
    }
    buffer_add_text(&head, "}\nconsumers:\n");
    assert_too_much(head.data, "  c#: *many\n", 250, "more than 50000 keys");
    buffer_free(&head);

    static char large[MIB / 2];
    memset(large, 'x', sizeof large - 1);
    setenv("LARGE", large, 1);
    assert_refused("setup: ${LARGE}${LARGE}${LARGE}", "over 1MiB");
    assert_too_much("setup: ${LARGE}\nconsumers:\n", "  c#:\n", 40, "over 16MiB");
}

static void each_allocation_that_fails_gives_an_error(void **state)
{
    (void)state;
    const char *text = "limits: {api: 5/s}\n"
                       "consumers:\n"
                       "  a: {limit-name: api, filter: '/a=b,c', order: KEY, key: /k}\n"
                       "  b: {header: {A: 1}, kafka: {client.id: x}, ack-status: [200, 409]}\n";
    long failing = 0;
    for (bool failed = true; failed; failing++) {
        allocations_left = failing;
        weir_status status = try_to_load(bytes_of(text));
        failed = allocations_left < 0;
        allocations_left = -1;
        assert_int_equal(status, failed ? WEIR_NO_MEMORY : WEIR_OK);
        assert_int_equal(count, failed ? 0 : 2);
    }
    assert_true(failing > 20);
}

#define TEST(name) cmocka_unit_test_teardown(name, forget_configs)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_file_as_people_save_it_reads_like_a_clean_one),
        TEST(an_error_names_its_line_and_its_remedy),
        TEST(variables_expand_after_parsing),
        TEST(headers_properties_and_statuses_take_their_natural_forms),
        TEST(consumers_start_from_the_top_level_and_from_what_they_merge),
        TEST(a_named_limit_becomes_the_options_of_those_who_name_it),
        TEST(a_file_past_a_limit_is_refused),
        TEST(each_allocation_that_fails_gives_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
