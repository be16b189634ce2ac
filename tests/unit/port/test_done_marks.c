/* The stored form of done marks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "port/done_marks.h"

/* Of the keys whose hash is odd, all up to 300 is done but for 5 to 7, and 200, which has failed
 * twice. These bytes are in users' stores. */
static const char stored[] = "\x01\x01\x01\xd8\x04\xd8\x04\x09\x0b"
                             "\x0a\x08"
                             "\x82\x03\x01\x04\xd0\x0f\x80\x80\x01";
#define STORED ((weir_bytes){stored, sizeof stored - 1})

static struct arena arena;

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static bool is_done(weir_bytes bytes, int64_t at, uint64_t key_hash)
{
    struct done_marks marks;
    const struct mark *attempts;
    assert_int_equal(done_marks_decode(bytes, &arena, &marks), WEIR_OK);
    return done_marks_find(&marks, &(weir_message){.position.at = at}, key_hash, &attempts);
}

static void marks_are_written_and_read_in_the_stored_format(void **state)
{
    (void)state;
    struct buffer body = {0};
    struct buffer out = {0};
    int64_t previous = 0;
    struct mark tried = {MARK_ATTEMPTS, 200,         200,
                         .failures = 2, .due = 1000, .failing_since = 8192};
    mark_encode(&body, &previous, &(struct mark){.first = 5, .last = 7});
    mark_encode(&body, &previous, &tried);
    done_section_encode(&out, &(struct done_section){.range = {1, 1},
                                                     .high = 300,
                                                     .anchor = {300, 9},
                                                     .encoded_marks = buffer_bytes(&body)});
    assert_true(bytes_equal(buffer_bytes(&out), STORED));
    for (int64_t at = 1; at < 310; at++) {
        assert_int_equal(is_done(STORED, at, 3), at <= 300 && at != 200 && (at < 5 || at > 7));
        assert_false(is_done(STORED, at, 2));
    }
    buffer_free(&body);
    buffer_free(&out);
}

static void a_half_of_a_split_keeps_only_what_concerns_its_own_keys(void **state)
{
    (void)state;
    struct done_marks marks;
    struct buffer half = {0};
    assert_int_equal(done_marks_decode(STORED, &arena, &marks), WEIR_OK);
    done_marks_narrow(&half, &marks, (struct segment_range){3, 3});
    assert_true(is_done(buffer_bytes(&half), 10, 7));
    assert_false(is_done(buffer_bytes(&half), 10, 5));
    buffer_free(&half);
}

static void marks_that_are_cut_short_say_nothing(void **state)
{
    (void)state;
    for (size_t size = 1; size < sizeof stored - 1; size++) {
        struct done_marks marks;
        assert_int_equal(done_marks_decode((weir_bytes){stored, size}, &arena, &marks),
                         WEIR_INVALID);
        assert_int_equal(marks.count, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(marks_are_written_and_read_in_the_stored_format),
        cmocka_unit_test(a_half_of_a_split_keeps_only_what_concerns_its_own_keys),
        cmocka_unit_test(marks_that_are_cut_short_say_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
