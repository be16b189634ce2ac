/* The fetcher's calculations: how much to fetch, and what a message is. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "core/fetcher/classifier.h"
#include "core/fetcher/prefetch.h"

static struct capacity capacity;
static struct scheduler_counts counts;
static struct inflight inflight;

/* Ten slots and nothing held, with messages of 1,000 bytes that cost 2. */
static struct prefetch_inputs idle_inputs(void)
{
    static const struct source_traits source = {.fetches = 32, .settle_size = 10};
    static const struct fetch_means means = {.cost = 2, .bytes = 1000};
    capacity = (struct capacity){.slots = 10, .batch = 1, .learned_rate = -1};
    counts = (struct scheduler_counts){0};
    inflight = (struct inflight){0};
    return (struct prefetch_inputs){.source = &source,
                                    .capacity = &capacity,
                                    .counts = &counts,
                                    .inflight = &inflight,
                                    .means = &means,
                                    .max_bytes = 10000,
                                    .fetch_size = 10};
}

static void the_rate_leaves_room_for_what_its_credits_can_start(void **state)
{
    (void)state;
    static const struct {
        double messages;
        uint32_t queued, parked, behind, room;
    } rows[] = {{.messages = 10, .room = 10},
                {.messages = 10, .queued = 4, .room = 6},
                {.messages = 10, .queued = 4, .parked = 3, .room = 9},
                {.messages = 10, .queued = 4, .behind = 3, .room = 9},
                {.messages = 10, .queued = 30, .room = 0},
                {.messages = 0.5, .room = 1},
                {.messages = 0, .room = 0}};
    struct prefetch_inputs in = idle_inputs();
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        counts = (struct scheduler_counts){
            .queued = rows[i].queued, .parked = rows[i].parked, .behind = rows[i].behind};
        assert_int_equal(room_by_rate(&in, rows[i].messages), rows[i].room);
    }
}

static void memory_that_is_nearly_full_allows_one_message_if_nothing_else_is_coming(void **state)
{
    (void)state;
    struct prefetch_inputs in = idle_inputs();
    inflight.bytes = 9500;
    assert_int_equal(room_by_memory(&in), 1);
    in.asked = 1;
    assert_int_equal(room_by_memory(&in), 0);
}

static void permits_cover_the_slots_and_what_will_start_within_the_look_ahead(void **state)
{
    (void)state;
    struct prefetch_inputs in = idle_inputs();
    assert_int_equal(prefetch_permit_limit(&in), 10);
    throughput_add(&capacity.throughput, 0, 100, WEIR_MILLIS(100)); /* 200 a second */
    assert_int_equal(prefetch_permit_limit(&in), 10 + 50);
}

static struct classification classify_body(const char *body, weir_message *message)
{
    static const char *const tags[] = {"read", "write"};
    struct classifier classifier;
    struct arena arena = {0};
    struct classification result;
    classifier_init(&classifier,
                    (struct classifier_config){.tag = {SELECT_POINTER, "/op"},
                                               .cost = {COST_STATED, 1, {SELECT_POINTER, "/cost"}},
                                               .tags = tags,
                                               .tag_count = COUNT_OF(tags),
                                               .max_message_size = 100});
    *message = (weir_message){.body = bytes_of(body)};
    assert_true(classify(&classifier, &arena, message, &result));
    classifier_free(&classifier);
    arena_free(&arena);
    return result;
}

static void a_message_gets_its_tag_and_cost_or_fails_with_the_reason(void **state)
{
    (void)state;
    weir_message message;
    struct classification result = classify_body("{\"op\":\"write\",\"cost\":2.5}", &message);
    assert_false(result.failed);
    assert_int_equal(result.tag, 1);
    assert_int_equal(result.cost, 3);
    assert_true(classify_body("{\"op\":\"write\"}", &message).failed);
    assert_string_equal(message.reason, "it has no cost at /cost");
    free(message.reason);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rate_leaves_room_for_what_its_credits_can_start),
        cmocka_unit_test(memory_that_is_nearly_full_allows_one_message_if_nothing_else_is_coming),
        cmocka_unit_test(permits_cover_the_slots_and_what_will_start_within_the_look_ahead),
        cmocka_unit_test(a_message_gets_its_tag_and_cost_or_fails_with_the_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
