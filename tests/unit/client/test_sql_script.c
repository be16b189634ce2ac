#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "client/sql/script.h"

/* Checks the statements joined by "|", or the start of the error after "!". */
static void expect(enum sql_flavour flavour, bool parameters, const char *text, const char *wanted)
{
    struct arena arena = {0};
    struct sql_script script;
    struct buffer got = {0};
    weir_error error;
    if (sql_script_parse(&script, &arena, text, flavour, parameters, &error) != WEIR_OK) {
        buffer_format(&got, "!%.*s", (int)strlen(wanted) - 1, error.message);
        script.count = 0;
    }
    for (size_t i = 0; i < script.count; i++) {
        buffer_format(&got, "%s%s", i > 0 ? "|" : "", script.statements[i].text);
    }
    assert_string_equal(buffer_bytes(&got).data, wanted);
    buffer_free(&got);
    arena_free(&arena);
}

static void expect_of_both(const char *text, const char *wanted)
{
    expect(FLAVOUR_SQLITE, true, text, wanted);
    expect(FLAVOUR_POSTGRES, true, text, wanted);
}

static void statements_end_at_semicolons_outside_quotes_and_comments(void **state)
{
    (void)state;
    expect_of_both("\xEF\xBB\xBF a;\r\n\r\nb ; ; -- c;", "a|b ");
    expect_of_both("a 'x;''y' \"z;\" /* ; */ -- ;\n;b", "a 'x;''y' \"z;\" /* ; */ -- ;\n|b");
    expect_of_both("a '\\'; b", "a '\\'|b");
    expect_of_both(" /* nothing */ ", "");
    expect(FLAVOUR_SQLITE, true, "a [;] `;` /* /* */; b", "a [;] `;` /* /* */|b");
    expect(FLAVOUR_POSTGRES, true, "a $$;$$ $t$ $$; $t$ e'\\';' /* /* */ ; */; b$c$",
           "a $$;$$ $t$ $$; $t$ e'\\';' /* /* */ ; */|b$c$");
}

static void a_routine_s_body_is_part_of_its_statement(void **state)
{
    (void)state;
    expect(FLAVOUR_SQLITE, false, "CREATE TRIGGER t BEGIN a CASE b END; c; END; d",
           "CREATE TRIGGER t BEGIN a CASE b END; c; END|d");
    expect(FLAVOUR_POSTGRES, false, "create function f(int) begin atomic select $1; end; d",
           "create function f(int) begin atomic select $1; end|d");
    expect(FLAVOUR_POSTGRES, false, "CREATE RULE r DO (a; b); c", "CREATE RULE r DO (a; b)|c");
    expect_of_both("CREATE TABLE t (trigger int, begin int); d",
                   "CREATE TABLE t (trigger int, begin int)|d");
}

static void the_three_parameters_are_numbered(void **state)
{
    (void)state;
    expect(FLAVOUR_SQLITE, true, "a(:body,:ID,:key,':id')", "a( ?3, ?1, ?2,':id')");
    expect(FLAVOUR_POSTGRES, true, "a(:body::key ? b[i:j])", "a( $3::key ? b[i:j])");
}

static void a_slice_may_end_at_a_column_named_like_a_parameter_of_bytes(void **state)
{
    (void)state;
    expect(FLAVOUR_SQLITE, true, "a(:key_bytes,:body_bytes)", "a( ?4, ?5)");
    expect(FLAVOUR_POSTGRES, true, "a[1:key_bytes], b[:body_bytes], c[length(:body_bytes)]",
           "a[1:key_bytes], b[:body_bytes], c[length( $5)]");
}

static void any_other_parameter_is_refused(void **state)
{
    (void)state;
    expect_of_both("a :identity", "!:identity is not a parameter");
    expect_of_both("a $1", "!$1 is not a parameter");
    expect(FLAVOUR_SQLITE, true, "a ?", "!? is not a parameter");
    expect(FLAVOUR_SQLITE, true, "a @id", "!@id is not a parameter");
}

static void no_statement_may_begin_or_end_a_transaction(void **state)
{
    (void)state;
    expect_of_both("BEGIN; a", "!BEGIN cannot be used");
    expect_of_both("a; /* b */ Commit", "!Commit cannot be used");
    expect_of_both("a;end", "!end cannot be used");
    expect_of_both("ROLLBACK", "!ROLLBACK cannot be used");
    expect_of_both("abort", "!abort cannot be used");
    expect_of_both("PREPARE TRANSACTION 'x'", "!PREPARE cannot be used");
}

static void what_is_never_closed_is_refused(void **state)
{
    (void)state;
    expect_of_both("a 'b''", "!the quote or comment at 'b''");
    expect_of_both("/* a", "!the quote or comment at /* a");
    expect(FLAVOUR_POSTGRES, true, "a $x$ $y$", "!the quote or comment at $x$");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(statements_end_at_semicolons_outside_quotes_and_comments),
        cmocka_unit_test(a_routine_s_body_is_part_of_its_statement),
        cmocka_unit_test(the_three_parameters_are_numbered),
        cmocka_unit_test(a_slice_may_end_at_a_column_named_like_a_parameter_of_bytes),
        cmocka_unit_test(any_other_parameter_is_refused),
        cmocka_unit_test(no_statement_may_begin_or_end_a_transaction),
        cmocka_unit_test(what_is_never_closed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
