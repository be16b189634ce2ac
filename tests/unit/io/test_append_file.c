#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/append_file.h"
#include "io/system.h"

#define OLD "old\n"
#define LINES "one\ntwo\nthree\n"

static char path[] = "/tmp/weir-append-XXXXXX";

static void replace_file(weir_bytes text)
{
    unlink(path);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(text.data, 1, text.size, file), text.size);
    fclose(file);
}

static void expect_file(const char *wanted)
{
    struct buffer text = {0};
    assert_int_equal(system_read_file(path, KIB, &text, NULL), WEIR_OK);
    assert_string_equal(text.data, wanted);
    buffer_free(&text);
}

/* Twice, since completing it may itself be cut short. */
static void expect_completion(weir_bytes found, const char *wanted)
{
    struct append_file file = {.path = path, .fd = -1};
    replace_file(found);
    assert_int_equal(append_file_open(&file, NULL), WEIR_OK);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(append_file_complete(&file, strlen(OLD), bytes_of(LINES), NULL), WEIR_OK);
        expect_file(wanted);
    }
    append_file_close(&file);
}

static void a_write_that_was_cut_at_any_byte_is_completed(void **state)
{
    (void)state;
    for (size_t size = strlen(OLD); size <= strlen(OLD LINES); size++) {
        expect_completion((weir_bytes){OLD LINES, size}, OLD LINES);
    }
}

static void a_file_that_was_changed_keeps_its_text_and_gets_what_it_lacks(void **state)
{
    (void)state;
    expect_completion(bytes_of(OLD LINES "note"), OLD LINES "note");
    expect_completion(bytes_of(OLD "note"), OLD "note\n" LINES);
    expect_completion(bytes_of(OLD "one\nnote\n"), OLD "one\nnote\ntwo\nthree\n");
    expect_completion(bytes_of("three\r\none\r\n"), "three\r\none\r\ntwo\n");
    expect_completion(bytes_of(""), LINES);
}

static void it_goes_on_in_the_file_that_its_path_names(void **state)
{
    (void)state;
    struct append_file file = {.path = path, .fd = -1};
    struct append_file second = file;
    int64_t end;
    assert_int_equal(append_file_open(&file, NULL), WEIR_OK);
    replace_file(bytes_of("edited"));
    assert_int_equal(append_file_prepare(&file, &end, NULL), WEIR_OK);
    assert_int_equal(append_file_complete(&file, end, bytes_of(LINES), NULL), WEIR_OK);
    expect_file("edited\n" LINES);
    assert_int_equal(append_file_open(&second, NULL), WEIR_DENIED);
    append_file_close(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_that_was_cut_at_any_byte_is_completed),
        cmocka_unit_test(a_file_that_was_changed_keeps_its_text_and_gets_what_it_lacks),
        cmocka_unit_test(it_goes_on_in_the_file_that_its_path_names),
    };
    close(mkstemp(path));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
