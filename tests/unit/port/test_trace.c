/* Which trace context is passed on. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "port/trace.h"

#define TRACE "0af7651916cd43dd8448eb211c80319c"
#define SPAN "b7ad6b7169203331"
#define PARENT "00-" TRACE "-" SPAN "-01"
#define ROOT "Root=1-5759e988-bd862e3fe1be46a994272793"

/* The value of a field, or "", for a message that has these names and values. */
#define FIELD(field, ...) field_of(field, (const char *const[]){__VA_ARGS__, NULL})

static const char *field_of(enum trace_field field, const char *const *words)
{
    struct attribute items[4];
    weir_message message = {.attributes.items = items};
    for (; *words; words += 2) {
        items[message.attributes.count++] =
            (struct attribute){.name = bytes_of(words[0]), .value = bytes_of(words[1])};
    }
    const char *value = weir_message_trace(&message, trace_names[field].header).data;
    return value ? value : "";
}

static void only_a_valid_parent_passes(void **state)
{
    (void)state;
    static const char *const valid[] = {PARENT, "00-" TRACE "-" SPAN "-00",
                                        "01-" TRACE "-" SPAN "-03-more"};
    static const char *const invalid[] = {
        "",
        PARENT "-more",
        PARENT "-",
        PARENT "0",
        PARENT "\r\nHost: x",
        "01-" TRACE "-" SPAN "-01-\n",
        "ff-" TRACE "-" SPAN "-01",
        "00-" TRACE "-" SPAN,
        "00-" TRACE "-0000000000000000-01",
        "00-00000000000000000000000000000000-" SPAN "-01",
        "00-0AF7651916CD43DD8448EB211C80319C-" SPAN "-01",
    };
    for (size_t i = 0; i < COUNT_OF(valid); i++) {
        assert_string_equal(FIELD(TRACE_PARENT, "TraceParent", valid[i]), valid[i]);
    }
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        assert_string_equal(FIELD(TRACE_PARENT, "traceparent", invalid[i]), "");
    }
}

static void a_state_passes_only_with_its_own_parent(void **state)
{
    (void)state;
    const char *list = "rojo=00f067aa, t@v=a b,";
    assert_string_equal(FIELD(TRACE_STATE, "traceparent", PARENT, "tracestate", list), list);
    assert_string_equal(FIELD(TRACE_STATE, "traceparent", "x", "tracestate", list), "");
    assert_string_equal(FIELD(TRACE_STATE, "googclient_traceparent", PARENT, "tracestate", list),
                        "");
    assert_string_equal(
        FIELD(TRACE_STATE, "googclient_traceparent", PARENT, "googclient_tracestate", list), list);
    static const char *const invalid[] = {",", "a", "a=", "=b", "A=b", "a=b=c", "a=b\nc=d"};
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        assert_string_equal(FIELD(TRACE_STATE, "traceparent", PARENT, "tracestate", invalid[i]),
                            "");
        assert_string_equal(FIELD(TRACE_PARENT, "traceparent", PARENT, "tracestate", invalid[i]),
                            PARENT);
    }
}

static void x_ray_needs_a_root(void **state)
{
    (void)state;
    static const char *const valid[] = {ROOT, "Self=1-2-3; " ROOT ";Sampled=1"};
    static const char *const invalid[] = {
        "Sampled=1", "Root", "Root=1", "Root=1-5759e988-bd86", ROOT "-", ROOT ";a=\r\n"};
    for (size_t i = 0; i < COUNT_OF(valid); i++) {
        assert_string_equal(FIELD(TRACE_XRAY, "x-amzn-trace-id", valid[i]), valid[i]);
    }
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        assert_string_equal(FIELD(TRACE_XRAY, "X-Amzn-Trace-Id", invalid[i]), "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_valid_parent_passes),
        cmocka_unit_test(a_state_passes_only_with_its_own_parent),
        cmocka_unit_test(x_ray_needs_a_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
