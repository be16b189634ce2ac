/* The file source, driven through its port as the engine would. */
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "io/clock.h"
#include "io/loop.h"
#include "port/source.h"
#include "source/file/settings.h"

#define PATH "in.log"
#define ROTATED "in.log.1"

static struct rig {
    char folder[32];
    struct loop loop;
    struct settings settings;
    struct file_settings own;
    struct source *source;
    weir_error error;
    struct position position; /* after the last message */
    char id[64];              /* of the last message */
    bool ended;
    struct buffer taken;
} rig;

static void write_file(const char *path, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void put(const char *text)
{
    write_file(PATH, "w", text);
}

static void append(const char *text)
{
    write_file(PATH, "a", text);
}

static void close_source(void)
{
    if (rig.source) {
        rig.source->ops->close(rig.source);
        rig.source = NULL;
    }
}

/* Keeps the position, as a store would. */
static void restart(void)
{
    close_source();
    struct arena arena = {0};
    struct source_traits traits;
    struct adapter_context context = {&rig.settings, &rig.settings.logger, .loop = &rig.loop};
    assert_int_equal(file_source.describe(&rig.settings, &arena, &traits, NULL), WEIR_OK);
    assert_int_equal(file_source.open(&rig.source, &context, &traits, NULL), WEIR_OK);
    arena_free(&arena);
}

static void note_finished(void *finished)
{
    *(bool *)finished = true;
}

static enum outcome fetch_once(uint32_t max, uint32_t *count)
{
    bool finished = false;
    struct inbox inbox = {.hurry = note_finished, .user = &finished};
    struct fetch fetch = {{.inbox = &inbox}, max, .max_bytes = MIB, .after = rig.position};
    rig.source->ops->fetch(rig.source, &fetch);
    loop_await(&rig.loop, &finished);
    for (weir_message *message = fetch.batch.first; message; message = message->next) {
        assert_true(message->position.at > rig.position.at);
        rig.position = message->position;
        snprintf(rig.id, sizeof rig.id, "%s", message->id.data);
        buffer_format(&rig.taken, "%s%d:%.20s", rig.taken.size ? " " : "",
                      (int)message->position.detail[0], message->defect ? "!" : message->body.data);
    }
    *count = fetch.batch.count;
    rig.ended = fetch.ended;
    rig.error = fetch.job.error;
    arena_free(&fetch.batch.arena);
    return fetch.job.outcome;
}

/* Up to that many messages, each as "LINE:BODY". */
static const char *take(uint32_t max)
{
    buffer_clear(&rig.taken);
    weir_time deadline = clock_now() + WEIR_SECONDS(60);
    for (uint32_t count; max > 0; max -= count) {
        assert_true(clock_now() < deadline);
        assert_int_equal(fetch_once(MIN(max, 10000), &count), OUTCOME_DONE);
        if (rig.ended) {
            break;
        }
        uv_sleep(count == 0 ? 5 : 0);
    }
    return buffer_bytes(&rig.taken).data;
}

static const char *run(void)
{
    restart();
    return take(UINT32_MAX);
}

static void expect_nothing_yet(void)
{
    uint32_t count;
    assert_int_equal(fetch_once(10, &count), OUTCOME_DONE);
    assert_int_equal(count, 0);
    assert_false(rig.ended);
}

static void expect_refusal(const char *words)
{
    uint32_t count;
    assert_int_equal(fetch_once(10, &count), OUTCOME_FATAL);
    assert_non_null(strstr(rig.error.message, words));
}

static weir_status reset(const char *target)
{
    restart();
    struct position current = rig.position;
    return rig.source->ops->locate(rig.source, 0, target, &current, &rig.position, &rig.error);
}

static void follow(const char *text)
{
    rig.own.follow = true;
    put(text);
    restart();
}

static int set_up(void **state)
{
    (void)state;
    rig = (struct rig){
        "/tmp/weir-XXXXXX",
        .settings = {.source = PATH, .of_source = &rig.own, .max_message_size = 16 * MIB},
        .own = {.format = FORMAT_LINES}};
    return mkdtemp(rig.folder) && chdir(rig.folder) == 0 ? (int)loop_open(&rig.loop, NULL) : -1;
}

static int tear_down(void **state)
{
    (void)state;
    close_source();
    loop_close(&rig.loop);
    buffer_free(&rig.taken);
    glob_t files;
    if (glob("*", 0, NULL, &files) == 0) {
        for (size_t i = 0; i < files.gl_pathc; i++) {
            unlink(files.gl_pathv[i]);
        }
        globfree(&files);
    }
    return chdir("/") || rmdir(rig.folder);
}

static void the_end_comes_with_the_last_message(void **state)
{
    (void)state;
    put("\xEF\xBB\xBF"
        "a\r\n\r\n \t\nb\n\n");
    restart();
    assert_string_equal(take(2), "1:a 4:b");
    assert_true(rig.ended);
}

static void ids_stay_the_same_when_the_file_grows_or_is_replayed(void **state)
{
    (void)state;
    put("a\nb");
    run();
    struct rig first = rig;
    append("\nc\n");
    assert_string_equal(run(), "3:c");
    assert_int_equal(reset("start"), WEIR_OK);
    assert_string_equal(take(2), "1:a 2:b");
    assert_string_equal(rig.id, first.id);
    assert_string_equal(rig.id + 16, ":2");
}

static void other_line_endings_leave_it_the_same_file(void **state)
{
    (void)state;
    put("a\nb\n");
    run();
    put("\xEF\xBB\xBF"
        "a\r\nb\r\nc\r\n");
    assert_string_equal(run(), "3:c");
}

static void a_last_line_that_has_grown_is_taken_again_whole(void **state)
{
    (void)state;
    put("ab");
    assert_string_equal(run(), "1:ab");
    append("c\nd");
    assert_string_equal(run(), "1:abc 2:d");
    append("e\n");
    assert_string_equal(run(), "2:de");
    assert_string_equal(run(), "");
}

static void another_file_is_read_from_its_start(void **state)
{
    (void)state;
    put("a\nb\n");
    run();
    put("x\ny\nz\n");
    assert_string_equal(run(), "1:x 2:y 3:z");
    assert_int_equal(rig.position.at, 5);
}

static void a_file_that_was_truncated_or_edited_is_refused(void **state)
{
    (void)state;
    put("a\nb\nc\n");
    run();
    const char *changes[] = {"a\nb\n", "a\nB\nc\nd\n", "A\nb\nc\nd\n", "b\nc\nd\n"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        put(changes[i]);
        restart();
        expect_refusal("weir reset");
    }
    assert_int_equal(reset("2"), WEIR_OK);
    assert_string_equal(run(), "3:d");
}

static void a_new_file_with_the_same_first_line_gets_new_ids(void **state)
{
    (void)state;
    put("head\na\n");
    restart();
    take(1);
    struct rig yesterday = rig;
    take(1);
    put("head\nb\n");
    assert_int_equal(reset("start"), WEIR_OK);
    assert_string_equal(take(1), "1:head");
    assert_string_not_equal(rig.id, yesterday.id);
}

static void a_fetch_may_go_back(void **state)
{
    (void)state;
    put("a\nb\nc\n");
    restart();
    take(1);
    struct position after_a = rig.position;
    take(2);
    rig.position = after_a;
    assert_string_equal(take(9), "2:b 3:c");
}

static void a_big_file_resumes_and_notices_a_shift(void **state)
{
    (void)state;
    FILE *file = fopen(PATH, "w");
    for (int i = 1; i <= 2000; i++) {
        fprintf(file, "%-10000d\n", i);
    }
    fclose(file);
    restart();
    take(1999);
    struct position stored = rig.position;
    assert_int_equal(strtol(run(), NULL, 10), 2000);
    rig.position = stored;
    assert_int_equal(truncate(PATH, 19000000), 0);
    restart();
    expect_refusal("truncated");
}

static void a_line_over_the_limit_is_a_defect_whatever_the_limit_later_is(void **state)
{
    (void)state;
    FILE *file = fopen(PATH, "w");
    fprintf(file, "abcd\r\nabcde\n%-900000s\r\nz\n", "long");
    fclose(file);
    rig.settings.max_message_size = 4;
    assert_string_equal(run(), "1:abcd 2:! 3:! 4:z");
    rig.settings.max_message_size = MIB;
    append("y\n");
    assert_string_equal(run(), "5:y");
}

static void a_reset_names_a_line_that_there_is(void **state)
{
    (void)state;
    put("a\nb\n");
    assert_int_equal(reset("end"), WEIR_OK);
    append("c\n");
    assert_string_equal(run(), "3:c");
    assert_int_equal(reset("-1"), WEIR_INVALID);
    assert_int_equal(reset("4"), WEIR_INVALID);
    assert_non_null(strstr(rig.error.message, "its last is 3"));
}

static void following_waits_for_the_rest_of_a_line(void **state)
{
    (void)state;
    follow("a\nb");
    assert_string_equal(take(1), "1:a");
    expect_nothing_yet();
    append("c\n");
    assert_string_equal(take(1), "2:bc");
}

static void a_consumed_line_may_get_its_line_feed_while_it_is_followed(void **state)
{
    (void)state;
    put("a");
    run();
    follow("a");
    expect_nothing_yet();
    append("\nb\n");
    assert_string_equal(take(1), "2:b");
    append("c\n");
    restart();
    assert_string_equal(take(1), "3:c");
}

static void a_renamed_file_is_finished_before_the_new_one(void **state)
{
    (void)state;
    follow("head\na\n");
    take(2);
    assert_int_equal(rename(PATH, ROTATED), 0);
    expect_nothing_yet();
    put("");
    expect_nothing_yet();
    write_file(ROTATED, "a", "b\nc");
    append("head\nd\n");
    assert_string_equal(take(4), "3:b 4:c 1:head 2:d");
}

static void a_reader_that_is_two_rotations_behind_misses_neither(void **state)
{
    (void)state;
    follow("a\nb\nc\n");
    take(1);
    assert_int_equal(rename(PATH, ROTATED), 0);
    put("d\n");
    take(1);
    assert_int_equal(rename(PATH, ROTATED), 0);
    put("e\n");
    assert_string_equal(take(3), "3:c 1:d 1:e");
}

static size_t count_open_files(void)
{
    glob_t links;
    assert_int_equal(glob("/proc/self/fd/*", 0, NULL, &links), 0);
    size_t count = links.gl_pathc;
    globfree(&links);
    return count;
}

static void rotations_are_noted_while_nothing_is_fetched(void **state)
{
    (void)state;
    follow("a\nb\n");
    take(1);
    size_t before = count_open_files();
    assert_int_equal(rename(PATH, ROTATED), 0);
    put("c\n");
    for (weir_time deadline = clock_now() + WEIR_SECONDS(10); count_open_files() <= before;) {
        assert_true(clock_now() < deadline);
        loop_turn(&rig.loop, WEIR_MILLIS(5));
    }
    assert_int_equal(rename(PATH, ROTATED), 0);
    put("d\n");
    assert_string_equal(take(3), "2:b 1:c 1:d");
}

static void set_age(const char *path, time_t hours)
{
    struct timespec then = {.tv_sec = time(NULL) - hours * 3600};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static void leave_file(const char *path, time_t hours, const char *text)
{
    write_file(path, "w", text);
    set_age(path, hours);
}

static void several_rotations_between_two_runs_lose_nothing(void **state)
{
    (void)state;
    follow("a\nb\n");
    take(1);
    close_source();
    assert_int_equal(rename(PATH, "in.log.10"), 0);
    set_age("in.log.10", 4);
    leave_file("in.log.11", 5, "done long ago\n");
    leave_file("in.log.9", 3, "c\n");
    leave_file("in.log.8", 2, "d\n");
    leave_file("in2.log", 1, "another program's\n");
    leave_file("in.log.7.bak", 1, "a copy\n");
    put("e\n");
    restart();
    assert_string_equal(take(4), "2:b 1:c 1:d 1:e");
}

static void files_of_a_neighbour_whose_name_has_another_number_are_left_alone(void **state)
{
    (void)state;
    rig.settings.source = "in.1";
    rig.own.follow = true;
    leave_file("in.1", 3, "a\nb\n");
    restart();
    take(1);
    close_source();
    assert_int_equal(rename("in.1", "in.1.1"), 0);
    leave_file("in.10.1", 2, "the tenth's\n");
    leave_file("in.2.1", 1, "the second's\n");
    leave_file("in.1", 0, "c\n");
    restart();
    assert_string_equal(take(2), "2:b 1:c");
}

static void the_file_that_a_link_leads_to_is_read_last_and_once(void **state)
{
    (void)state;
    follow("a\nb\n");
    take(1);
    close_source();
    assert_int_equal(rename(PATH, "in.log.3"), 0);
    set_age("in.log.3", 3);
    leave_file("in.log.1", 2, "d\n");
    leave_file("in.log.2", 1, "c\n");
    assert_int_equal(symlink("in.log.1", PATH), 0);
    restart();
    assert_string_equal(take(3), "2:b 1:c 1:d");
    uv_sleep(600);
    expect_nothing_yet();
}

static void a_longer_copy_in_place_of_the_file_is_not_read_again(void **state)
{
    (void)state;
    follow("a\nb\n");
    take(1);
    close_source();
    assert_int_equal(rename(PATH, "in.log.~1~"), 0);
    put("a\nb\nc\n");
    restart();
    assert_string_equal(take(2), "2:b 3:c");
}

static void a_rotated_file_is_finished_though_the_new_one_has_the_same_header(void **state)
{
    (void)state;
    follow("header\na\n");
    take(1);
    close_source();
    assert_int_equal(rename(PATH, ROTATED), 0);
    put("header\nb\n");
    restart();
    assert_string_equal(take(1), "2:a");
    assert_string_equal(take(2), "1:header 2:b");
}

static void a_rotation_between_two_runs_loses_nothing(void **state)
{
    (void)state;
    follow("a\nb\n");
    take(1);
    close_source();
    assert_int_equal(rename(PATH, ROTATED), 0);
    put("c\n");
    restart();
    assert_string_equal(take(2), "2:b 1:c");
}

static void what_copytruncate_moved_is_read_from_the_copy(void **state)
{
    (void)state;
    follow("a\n");
    take(1);
    write_file(ROTATED, "w", "a\nb\n");
    put("longer than before\n");
    assert_string_equal(take(2), "2:b 1:longer than before");
}

static void the_hole_that_a_writer_leaves_after_truncation_is_passed_over(void **state)
{
    (void)state;
    follow("first\n");
    take(1);
    put("");
    assert_int_equal(truncate(PATH, 300000), 0);
    append("b\n");
    assert_string_equal(take(1), "1:b");
}

static void a_followed_file_that_an_editor_saved_is_not_read_again(void **state)
{
    (void)state;
    follow("a\n");
    take(1);
    write_file(ROTATED, "w", "a\nb\n");
    assert_int_equal(rename(ROTATED, PATH), 0);
    assert_string_equal(take(1), "2:b");
}

static void a_fifo_waits_for_its_writer_and_cannot_go_back(void **state)
{
    (void)state;
    assert_int_equal(mkfifo(PATH, 0600), 0);
    restart();
    expect_nothing_yet();
    put("a\nb");
    assert_string_equal(take(9), "1:a 2:b");
    rig.position = (struct position){0};
    expect_refusal("a pipe cannot");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_end_comes_with_the_last_message),
        TEST(ids_stay_the_same_when_the_file_grows_or_is_replayed),
        TEST(other_line_endings_leave_it_the_same_file),
        TEST(a_last_line_that_has_grown_is_taken_again_whole),
        TEST(another_file_is_read_from_its_start),
        TEST(a_file_that_was_truncated_or_edited_is_refused),
        TEST(a_new_file_with_the_same_first_line_gets_new_ids),
        TEST(a_fetch_may_go_back),
        TEST(a_big_file_resumes_and_notices_a_shift),
        TEST(a_line_over_the_limit_is_a_defect_whatever_the_limit_later_is),
        TEST(a_reset_names_a_line_that_there_is),
        TEST(following_waits_for_the_rest_of_a_line),
        TEST(a_consumed_line_may_get_its_line_feed_while_it_is_followed),
        TEST(a_renamed_file_is_finished_before_the_new_one),
        TEST(a_reader_that_is_two_rotations_behind_misses_neither),
        TEST(rotations_are_noted_while_nothing_is_fetched),
        TEST(several_rotations_between_two_runs_lose_nothing),
        TEST(files_of_a_neighbour_whose_name_has_another_number_are_left_alone),
        TEST(the_file_that_a_link_leads_to_is_read_last_and_once),
        TEST(a_longer_copy_in_place_of_the_file_is_not_read_again),
        TEST(a_rotated_file_is_finished_though_the_new_one_has_the_same_header),
        TEST(a_rotation_between_two_runs_loses_nothing),
        TEST(what_copytruncate_moved_is_read_from_the_copy),
        TEST(the_hole_that_a_writer_leaves_after_truncation_is_passed_over),
        TEST(a_followed_file_that_an_editor_saved_is_not_read_again),
        TEST(a_fifo_waits_for_its_writer_and_cannot_go_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
