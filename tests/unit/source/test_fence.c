/* Which holes in a PostgreSQL table's ids may be passed. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/buffer.h"
#include "base/random.h"
#include "source/table/postgres/fence.h"

#include <cmocka.h>

static struct fence fence;

static int forget(void **state)
{
    (void)state;
    fence_reset(&fence);
    return 0;
}

static void look(weir_time now, int64_t top, const char *holders)
{
    assert_true(fence_look(&fence, top, bytes_of(holders), now));
}

static void only_a_hole_needs_a_look(void **state)
{
    (void)state;
    assert_true(fence_allows(&fence, 3, 4));
    assert_false(fence_allows(&fence, 3, 5));
    look(0, 9, NULL);
    assert_true(fence_allows(&fence, 3, 5));
    assert_true(fence_allows(&fence, 3, 10));
    assert_false(fence_allows(&fence, 9, 11));
}

static void a_hole_stays_while_any_who_were_there_remain(void **state)
{
    (void)state;
    look(0, 5, "3/1 4/1");
    look(1, 6, "4/1");
    assert_false(fence_allows(&fence, 3, 5));
    assert_string_equal(fence_blocker(&fence)->name, "4/1");
    assert_int_equal(fence_blocker(&fence)->since, 0);
    look(2, 6, NULL);
    assert_true(fence_allows(&fence, 3, 5));
    assert_null(fence_blocker(&fence));
}

static void newcomers_hold_up_only_what_came_after_the_last_look(void **state)
{
    (void)state;
    look(0, 5, "3/1");
    look(1, 9, "3/2 4/1");
    assert_true(fence_allows(&fence, 3, 5));
    assert_false(fence_allows(&fence, 5, 7));
}

static void a_transaction_that_was_prepared_is_no_newcomer(void **state)
{
    (void)state;
    look(0, 5, "3/1");
    look(1, 9, "4/1 p-1/734");
    assert_false(fence_allows(&fence, 3, 5));
    assert_string_equal(fence_blocker(&fence)->name, "p-1/734");
}

enum { WRITERS = 6, IDS = 400 };

struct model {
    uint64_t random;
    int64_t drawn, top;
    bool visible[IDS + 1];
    struct writer {
        unsigned transaction;
        bool locked;
        int64_t id;
    } writers[WRITERS];
};

/* Moves some writers on: each locks, draws an id, commits or rolls back, and unlocks. */
static void let_writers_run(struct model *model)
{
    for (uint64_t steps = random_below(&model->random, 4); steps > 0; steps--) {
        struct writer *writer = &model->writers[random_below(&model->random, WRITERS)];
        if (!writer->locked) {
            *writer = (struct writer){writer->transaction + 1, true, 0};
        } else if (writer->id == 0 && model->drawn < IDS) {
            writer->id = ++model->drawn;
        } else if (writer->id > 0) {
            model->visible[writer->id] = random_below(&model->random, 4) > 0;
            model->top = model->visible[writer->id] ? MAX(model->top, writer->id) : model->top;
            writer->id = -1;
        } else {
            writer->locked = false;
        }
    }
}

/* Writers go on between the snapshot and the list of locks, and while that list is made. */
static void look_at_model(struct model *model)
{
    int64_t top = model->top;
    struct buffer holders = {0};
    for (unsigned i = 0; i < WRITERS; i++) {
        let_writers_run(model);
        if (model->writers[i].locked) {
            buffer_format(&holders, "%s%u/%u", holders.size ? " " : "", i,
                          model->writers[i].transaction);
        }
    }
    look(0, top, holders.data);
    buffer_free(&holders);
}

static void no_order_of_commits_hides_a_row_or_starves_the_reader(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct model model = {.random = seed};
        bool read[IDS + 1] = {0};
        int64_t at = 0, halfway = 0;
        fence_reset(&fence);
        for (int round = 0; round < 1000; round++) {
            look_at_model(&model);
            let_writers_run(&model);
            for (int64_t id = at + 1; id <= IDS; id++) {
                if (model.visible[id] && fence_allows(&fence, at, id)) {
                    read[at = id] = true;
                } else if (model.visible[id]) {
                    break;
                }
            }
            halfway = model.drawn < IDS ? at : halfway;
        }
        assert_memory_equal(read, model.visible, sizeof read);
        assert_in_range(halfway, IDS / 2, IDS);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, forget, forget)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_a_hole_needs_a_look),
        TEST(a_hole_stays_while_any_who_were_there_remain),
        TEST(newcomers_hold_up_only_what_came_after_the_last_look),
        TEST(a_transaction_that_was_prepared_is_no_newcomer),
        TEST(no_order_of_commits_hides_a_row_or_starves_the_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
