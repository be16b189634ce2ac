/* The public gates. Where a test differs from what Spring Cloud AWS's own tests expect, it says
 * so: that is where their code departs from their text, or has a fault. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "base/random.h"
#include "gate/gate.h"
#include "io/thread.h"

#include <cmocka.h>

/* A wait that is never meant to run out. */
#define AGES WEIR_SECONDS(60)

/* A user's gate that grants what it is told to, and notes each call in `calls`. */
struct scripted {
    char name;
    atomic_uint grants;
    atomic_uint requests;
    weir_duration retry_in;
    bool destroyed;
};

static struct buffer calls;
static weir_gate *made[32];
static size_t made_count;

static int clean_up(void **state)
{
    (void)state;
    while (made_count > 0) {
        weir_gate_unref(made[--made_count]);
    }
    buffer_free(&calls);
    return 0;
}

static uint32_t scripted_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    struct scripted *gate = self;
    buffer_format(&calls, "%c?%u ", gate->name, amount);
    if (gate->retry_in > 0) {
        *retry_at = now + gate->retry_in;
    }
    uint32_t grants = gate->grants;
    gate->requests++;
    return grants;
}

static void scripted_release(void *self, uint32_t amount, weir_release_reason reason)
{
    static const char *const reasons[] = {"", "limited", "none", "partial", "processed", "failed"};
    buffer_format(&calls, "%c+%u:%s ", ((struct scripted *)self)->name, amount, reasons[reason]);
}

static const weir_gate_ops scripted_ops = {sizeof scripted_ops, scripted_request, scripted_release,
                                           NULL, NULL};

static weir_gate *keep(weir_status status)
{
    assert_int_equal(status, WEIR_OK);
    return made[made_count++];
}

#define NEW(kind, ...) keep(weir_gate_new##kind(&made[made_count], __VA_ARGS__, NULL))

static weir_gate *user_gate(struct scripted *script)
{
    return NEW(, NULL, &scripted_ops, script);
}

static weir_gate *chain(weir_gate *first, weir_gate *second, weir_gate *third)
{
    weir_gate *gates[] = {first, second, third};
    return NEW(_composite, gates, third ? 3 : 2);
}

#define assert_grants(gate, amount, granted)                                                       \
    assert_int_equal(weir_gate_request(gate, amount, 0), granted)

static void end_poll(weir_gate *gate, uint32_t granted, uint32_t brought)
{
    weir_gate_fetched(gate, brought);
    weir_gate_release(gate, granted - brought, brought ? WEIR_PARTIAL_FETCH : WEIR_NONE_FETCHED);
}

struct asker {
    pthread_t thread;
    weir_gate *gate;
    uint32_t granted;
};

static void *ask(void *argument)
{
    struct asker *asker = argument;
    asker->granted = weir_gate_request(asker->gate, 10, AGES);
    return NULL;
}

/* Returns once the request has been refused. `spy` is the first gate of the chain. */
static void begin_asking(struct asker *asker, weir_gate *gate, struct scripted *spy)
{
    unsigned before = spy->requests;
    asker->gate = gate;
    assert_int_equal(thread_start(&asker->thread, ask, asker, NULL), WEIR_OK);
    while (spy->requests == before) {
        sched_yield();
    }
    gates_lock();
    gates_unlock();
}

static void assert_woken_with(struct asker *asker, uint32_t granted)
{
    weir_time began = clock_now();
    pthread_join(asker->thread, NULL);
    assert_int_equal(asker->granted, granted);
    assert_true(clock_now() - began < AGES / 2);
}

static void each_gate_limits_the_next_and_gets_its_surplus_back(void **state)
{
    (void)state;
    struct scripted a = {.name = 'a', .grants = 5};
    struct scripted b = {.name = 'b', .grants = 3};
    struct scripted c = {.name = 'c', .grants = 1};
    weir_gate *two = chain(user_gate(&a), user_gate(&b), NULL);
    assert_grants(two, 5, 3);
    assert_string_equal(calls.data, "a?5 b?5 a+2:limited ");

    buffer_clear(&calls);
    b.grants = 5;
    assert_grants(two, 10, 5);
    assert_string_equal(calls.data, "a?10 b?5 ");

    buffer_clear(&calls);
    a.grants = 4;
    b.grants = 2;
    assert_grants(chain(user_gate(&a), user_gate(&b), user_gate(&c)), 5, 1);
    assert_string_equal(calls.data, "a?5 b?4 c?2 a+3:limited b+1:limited ");
}

static void a_chain_stops_at_zero_and_corrects_a_gate_that_grants_too_much(void **state)
{
    (void)state;
    struct scripted a = {.name = 'a', .grants = 9};
    struct scripted b = {.name = 'b'};
    struct scripted c = {.name = 'c', .grants = 9};
    assert_grants(chain(user_gate(&a), user_gate(&b), user_gate(&c)), 5, 0);
    assert_string_equal(calls.data, "a?5 b?5 a+9:limited ");
    buffer_clear(&calls);
    assert_grants(made[0], 5, 5);
    assert_non_null(strstr(calls.data, "+4:limited"));
}

static void every_member_sees_a_release_as_it_was_made(void **state)
{
    (void)state;
    struct scripted a = {.name = 'a'};
    struct scripted b = {.name = 'b'};
    weir_gate *both = chain(user_gate(&a), user_gate(&b), NULL);
    weir_gate_release(both, 2, WEIR_PROCESSED);
    weir_gate_release(both, 0, WEIR_PARTIAL_FETCH);
    assert_string_equal(calls.data, "a+2:processed b+2:processed a+0:partial b+0:partial ");
}

static void a_refused_request_waits_its_time_and_its_own_surplus_does_not_wake_it(void **state)
{
    (void)state;
    struct scripted shut = {.name = 's'};
    weir_gate *gate = chain(NEW(_concurrency, 10), user_gate(&shut), NULL);
    weir_time began = clock_now();
    assert_int_equal(weir_gate_request(gate, 5, WEIR_MILLIS(50)), 0);
    assert_true(clock_now() - began >= WEIR_MILLIS(50));
    assert_int_equal(weir_gate_request(gate, 0, AGES), 0);
}

/* Spring's returns 0 even so. */
static void a_release_wakes_a_request_which_then_gets_the_permits(void **state)
{
    (void)state;
    struct scripted a = {.name = 'a'};
    weir_gate *gate = chain(user_gate(&a), NEW(_concurrency, 10), NULL);
    struct asker asker;
    begin_asking(&asker, gate, &a);
    a.grants = 5;
    weir_gate_release(gate, 5, WEIR_PROCESSED);
    assert_woken_with(&asker, 5);
}

static void a_full_first_batch_wakes_the_next_request(void **state)
{
    (void)state;
    struct scripted spy = {.name = 's', .grants = 10};
    weir_gate *gate = chain(user_gate(&spy), NEW(_mode, WEIR_MODE_AUTO, 100, 10), NULL);
    assert_grants(gate, 10, 10);
    struct asker asker;
    begin_asking(&asker, gate, &spy);
    weir_gate_release(gate, 0, WEIR_PARTIAL_FETCH);
    assert_woken_with(&asker, 10);
}

static void a_gate_can_name_a_time_or_wake_the_chains_it_is_in(void **state)
{
    (void)state;
    struct scripted timed = {.name = 't', .retry_in = WEIR_MILLIS(5)};
    weir_gate *member = user_gate(&timed);
    weir_gate *limit = NEW(_concurrency, 0);
    weir_gate *nested = chain(chain(member, limit, NULL), NEW(_throughput, 10), NULL);
    struct asker asker;
    begin_asking(&asker, nested, &timed);
    assert_woken_with(&asker, 0);

    timed.retry_in = 0;
    timed.grants = 10;
    begin_asking(&asker, nested, &timed);
    assert_int_equal(weir_gate_set_limit(limit, 2, NULL), WEIR_OK);
    assert_woken_with(&asker, 2);
    end_poll(nested, 2, 0);

    timed.grants = 0;
    begin_asking(&asker, nested, &timed);
    timed.grants = 1;
    weir_gate_wake(member);
    assert_woken_with(&asker, 1);
}

static uint32_t refuse_and_wake(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    uint32_t granted = scripted_request(self, amount, now, retry_at);
    ((struct scripted *)self)->grants = amount;
    weir_gate_wake(made[0]);
    return granted;
}

static void a_wake_between_the_refusal_and_the_wait_is_not_lost(void **state)
{
    (void)state;
    struct scripted script = {.name = 'a'};
    weir_gate_ops ops = {sizeof ops, refuse_and_wake, scripted_release, NULL, NULL};
    weir_gate *gate = NEW(, "racy", &ops, &script);
    struct asker asker;
    begin_asking(&asker, gate, &script);
    assert_woken_with(&asker, 10);
}

/* Spring's first waits its whole time-out for all that was asked. */
static void a_concurrency_gate_grants_what_is_free_at_once(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_concurrency, 10);
    assert_grants(gate, 5, 5);
    assert_grants(gate, 5, 5);
    assert_grants(gate, 1, 0);
    weir_gate_release(gate, 10, WEIR_PROCESSED);
    assert_grants(gate, 10, 10);
    assert_grants(gate, 1, 0);
    weir_gate_release(gate, 3, WEIR_PROCESSED);
    weir_time began = clock_now();
    assert_int_equal(weir_gate_request(gate, 5, AGES), 3);
    assert_true(clock_now() - began < AGES / 2);
}

static void releasing_too_much_raises_no_limit(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_concurrency, 10);
    assert_grants(gate, 4, 4);
    weir_gate_release(gate, 100, WEIR_PROCESSED);
    assert_int_equal(weir_gate_drain(gate, 0, NULL), WEIR_OK);
    assert_grants(gate, 50, 10);
}

static void a_full_batch_gate_grants_just_its_batch(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_full_batch, 10);
    assert_grants(gate, 10, 10);
    assert_grants(gate, 9, 0);
    assert_grants(gate, 11, 0);
    assert_int_equal(weir_gate_request_batch(gate, 0), 10);
    weir_gate *mixed = chain(NEW(_concurrency, 50), NEW(_throughput, 20), gate);
    assert_int_equal(weir_gate_request_batch(mixed, 0), 10);
}

static void a_throughput_gate_grants_a_batch_at_most(void **state)
{
    (void)state;
    assert_grants(NEW(_throughput, 5), 4, 4);
    assert_grants(NEW(_throughput, 5), 5, 5);
    assert_grants(NEW(_throughput, 5), 6, 5);
}

static void in_low_throughput_only_the_end_of_the_poll_lets_another_start(void **state)
{
    (void)state;
    for (weir_release_reason reason = WEIR_LIMITED; reason <= WEIR_FETCH_FAILED; reason++) {
        weir_gate *gate = NEW(_throughput, 5);
        assert_grants(gate, 5, 5);
        assert_grants(gate, 5, 0);
        weir_gate_release(gate, 1, reason);
        assert_grants(gate, 5, reason == WEIR_LIMITED || reason == WEIR_PROCESSED ? 0 : 5);
    }
}

/* Spring's lets a new poll start while two from high throughput are still open. */
static void low_throughput_means_one_poll_counting_those_left_from_high(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_throughput, 5);
    assert_grants(gate, 5, 5);
    weir_gate_release(gate, 0, WEIR_PARTIAL_FETCH);
    for (int i = 0; i < 3; i++) {
        assert_grants(gate, 5, 5);
    }
    for (int i = 0; i < 3; i++) {
        weir_gate_release(gate, 5, WEIR_NONE_FETCHED);
        assert_grants(gate, 5, i == 2 ? 5 : 0);
    }
    assert_grants(gate, 5, 0);
    weir_gate_release(gate, 5, WEIR_NONE_FETCHED);
    assert_grants(gate, 5, 5);
    assert_grants(gate, 5, 0);
}

static void neither_a_failure_nor_an_empty_poll_under_load_lowers_throughput(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_mode, WEIR_MODE_AUTO, 100, 10);
    end_poll(gate, weir_gate_request_batch(gate, 0), 1);
    end_poll(gate, weir_gate_request_batch(gate, 0), 0);
    weir_gate_release(gate, 1, WEIR_PROCESSED);
    weir_gate_release(gate, weir_gate_request_batch(gate, 0), WEIR_FETCH_FAILED);
    assert_grants(gate, 10, 10);
    assert_grants(gate, 10, 10);
    end_poll(gate, 10, 0);
    assert_grants(gate, 10, 0);
}

static void a_later_gates_refusal_leaves_no_poll_open(void **state)
{
    (void)state;
    struct scripted rate = {.name = 'r'};
    weir_gate *low = chain(NEW(_concurrency, 10), NEW(_throughput, 5), user_gate(&rate));
    assert_grants(low, 5, 0);
    rate.grants = 5;
    assert_grants(low, 5, 5);

    weir_gate *fixed =
        chain(NEW(_mode, WEIR_MODE_FIXED_HIGH_THROUGHPUT, 10, 5), user_gate(&rate), NULL);
    assert_grants(fixed, 5, 5);
    rate.grants = 0;
    assert_grants(fixed, 5, 0);
    rate.grants = 5;
    assert_grants(fixed, 5, 5);
}

static void a_caller_who_leaves_out_a_call_does_not_wedge_low_throughput(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_mode, WEIR_MODE_AUTO, 20, 10);
    assert_grants(gate, 10, 10);
    weir_gate_release(gate, 10, WEIR_PROCESSED);
    assert_grants(gate, 10, 10);
    weir_gate_fetched(gate, 10);
    assert_grants(gate, 10, 10);
}

static void near_the_limit_auto_polls_for_the_rest_and_always_poll_waits(void **state)
{
    (void)state;
    for (weir_mode mode = WEIR_MODE_AUTO; mode <= WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES; mode++) {
        weir_gate *gate = NEW(_mode, mode, 10, 10);
        assert_int_equal(weir_gate_request_batch(gate, 0), 10);
        assert_int_equal(weir_gate_request_batch(gate, 0), 0);
        end_poll(gate, 10, 1);
        uint32_t second = weir_gate_request_batch(gate, 0);
        assert_int_equal(second, mode == WEIR_MODE_AUTO ? 9 : 0);
        weir_gate_release(gate, 1, WEIR_PROCESSED);
        end_poll(gate, second, 0);
        assert_int_equal(weir_gate_request_batch(gate, 0), 10);
    }
}

/* Spring's lets small polls push the count past that. */
static void fixed_high_throughput_keeps_a_poll_for_each_batch_and_never_drops(void **state)
{
    (void)state;
    weir_gate *gate = NEW(_mode, WEIR_MODE_FIXED_HIGH_THROUGHPUT, 25, 10);
    for (int round = 0; round < 2; round++) {
        assert_grants(gate, 10, 10);
        assert_grants(gate, 10, 10);
        assert_grants(gate, 2, 2);
        assert_grants(gate, 2, 0);
        end_poll(gate, 10, 0);
        end_poll(gate, 10, 0);
        end_poll(gate, 2, 0);
    }
}

static uint32_t take_all(weir_gate *gate)
{
    uint32_t total = 0;
    for (uint32_t granted; (granted = weir_gate_request(gate, 3, 0)) > 0;) {
        total += granted;
    }
    return total;
}

static void an_outer_limit_that_changes_caps_the_work_in_flight(void **state)
{
    (void)state;
    static const uint32_t limits[] = {2, 4, 5, 20, 0, 5, 2, 7, 3, 0, 6};
    weir_gate *outer = NEW(_concurrency, 1);
    weir_gate *gate = chain(outer, NEW(_concurrency, 5), NULL);
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        assert_int_equal(weir_gate_set_limit(outer, limits[i], NULL), WEIR_OK);
        assert_int_equal(take_all(gate), MIN(limits[i], 5));
        weir_gate_release(gate, MIN(limits[i], 5), WEIR_PROCESSED);
    }
    assert_int_equal(take_all(gate), 5);
    assert_int_equal(weir_gate_set_limit(outer, 2, NULL), WEIR_OK);
    weir_gate_release(gate, 3, WEIR_PROCESSED);
    assert_grants(gate, 1, 0);
    assert_int_equal(weir_gate_set_limit(gate, 2, NULL), WEIR_UNSUPPORTED);
}

static void *finish_two(void *gate)
{
    weir_gate_release(gate, 1, WEIR_PROCESSED);
    weir_gate_release(gate, 1, WEIR_PROCESSED);
    return NULL;
}

/* Spring's throughput gate grants nothing after one. */
static void a_drain_waits_for_every_permit_and_leaves_the_gate_usable(void **state)
{
    (void)state;
    weir_gate *member = NEW(_concurrency, 10);
    weir_gate *gate = chain(member, NEW(_throughput, 5), NULL);
    end_poll(gate, weir_gate_request_batch(gate, 0), 2);
    weir_error error;
    assert_int_equal(weir_gate_drain(gate, WEIR_MILLIS(10), &error), WEIR_TIMEOUT);
    assert_string_equal(error.message, "gate composite still has 2 permits out after 10ms");
    pthread_t thread;
    assert_int_equal(thread_start(&thread, finish_two, gate, NULL), WEIR_OK);
    assert_int_equal(weir_gate_drain(gate, WEIR_FOREVER, NULL), WEIR_OK);
    pthread_join(thread, NULL);
    assert_grants(member, 1, 1);
    assert_int_equal(weir_gate_drain(gate, 0, NULL), WEIR_TIMEOUT);
    assert_grants(gate, 5, 5);
}

static atomic_uint working, overruns;

static void *work(void *gate)
{
    uint64_t random = (uintptr_t)&random;
    for (int i = 0; i < 2000; i++) {
        uint32_t granted = weir_gate_request_batch(gate, AGES);
        if (granted > 0) {
            uint32_t brought = (uint32_t)random_below(&random, granted + 1);
            atomic_fetch_add(&overruns, atomic_fetch_add(&working, granted) + granted > 6);
            working -= granted;
            end_poll(gate, granted, brought);
            weir_gate_release(gate, brought, WEIR_PROCESSED);
        }
    }
    return NULL;
}

static void chains_on_many_threads_share_a_gate_without_passing_it_or_stalling(void **state)
{
    (void)state;
    weir_gate *shared = NEW(_concurrency, 6);
    weir_gate *chains[] = {
        chain(shared, NEW(_mode, WEIR_MODE_AUTO, 8, 3), NULL),
        chain(shared, NEW(_mode, WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES, 4, 4), NULL)};
    pthread_t threads[4];
    weir_time began = clock_now();
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(thread_start(&threads[i], work, chains[i % 2], NULL), WEIR_OK);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_true(clock_now() - began < AGES);
    assert_int_equal(overruns, 0);
    assert_grants(shared, 100, 6);
}

static void a_gate_is_shared_once_a_member_of_it_is_in_another_chain(void **state)
{
    (void)state;
    weir_gate *member = NEW(_concurrency, 6);
    weir_gate *first = chain(NEW(_throughput, 3), member, NULL);
    assert_false(gate_is_shared(first));
    chain(member, NEW(_throughput, 3), NULL);
    assert_true(gate_is_shared(first));
}

static void note_destroyed(void *self)
{
    ((struct scripted *)self)->destroyed = true;
}

static void a_gate_has_an_id_and_lasts_until_its_last_reference(void **state)
{
    (void)state;
    struct scripted script = {.name = 'a'};
    weir_gate_ops ops = {sizeof ops, scripted_request, scripted_release, NULL, note_destroyed};
    weir_gate *gate;
    assert_int_equal(weir_gate_new(&gate, "database", &ops, &script, NULL), WEIR_OK);
    const char *first_id = weir_gate_id(gate);
    assert_int_equal(weir_gate_set_id(gate, "pool", NULL), WEIR_OK);
    assert_string_equal(weir_gate_id(gate), "pool");
    assert_string_equal(first_id, "database");
    NEW(_composite, &gate, 1);
    weir_gate_unref(gate);
    assert_false(script.destroyed);
    clean_up(NULL);
    assert_true(script.destroyed);

    script.destroyed = false;
    ops.size = offsetof(weir_gate_ops, fetched);
    NEW(, NULL, &ops, &script);
    clean_up(NULL);
    assert_false(script.destroyed);
}

static void modes_have_names_both_ways(void **state)
{
    (void)state;
    weir_mode mode;
    for (weir_mode each = WEIR_MODE_AUTO; each <= WEIR_MODE_FIXED_HIGH_THROUGHPUT; each++) {
        assert_int_equal(weir_mode_parse(&mode, weir_mode_name(each), NULL), WEIR_OK);
        assert_int_equal(mode, each);
    }
    assert_int_equal(weir_mode_parse(&mode, "ALWAYS_POLL_MAX_MESSAGES", NULL), WEIR_OK);
    assert_string_equal(weir_mode_name(mode), "always-poll-max-messages");
    assert_null(weir_mode_name(3));
    weir_error error;
    assert_int_equal(weir_mode_parse(&mode, NULL, NULL), WEIR_INVALID);
    assert_int_equal(weir_mode_parse(&mode, "fast", &error), WEIR_INVALID);
    assert_non_null(strstr(error.message, "\"fast\" is not a mode; use auto, "));
}

static void what_cannot_work_is_refused(void **state)
{
    (void)state;
    weir_gate *gate = NULL;
    assert_int_equal(weir_gate_new_composite(&gate, (weir_gate *[]){NULL}, 1, NULL), WEIR_INVALID);
    assert_int_equal(weir_gate_new_composite(&gate, NULL, 0, NULL), WEIR_INVALID);
    assert_int_equal(weir_gate_new_throughput(&gate, 0, NULL), WEIR_INVALID);
    assert_int_equal(weir_gate_new_full_batch(&gate, 0, NULL), WEIR_INVALID);
    assert_int_equal(weir_gate_new_mode(&gate, WEIR_MODE_AUTO, 5, 10, NULL), WEIR_INVALID);
    assert_int_equal(weir_gate_new_mode(&gate, 7, 10, 10, NULL), WEIR_INVALID);
    assert_int_equal(weir_gate_new(&gate, NULL, NULL, NULL, NULL), WEIR_INVALID);
    weir_gate_ops unsized = {.request = scripted_request, .release = scripted_release};
    assert_int_equal(weir_gate_new(&gate, NULL, &unsized, NULL, NULL), WEIR_INVALID);
    weir_gate *deep = NEW(_concurrency, 1);
    for (int i = 0; i < 16; i++) {
        deep = NEW(_composite, &deep, 1);
    }
    assert_int_equal(weir_gate_new_composite(&gate, &deep, 1, NULL), WEIR_INVALID);
    assert_null(gate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_gate_limits_the_next_and_gets_its_surplus_back, clean_up),
        cmocka_unit_test_teardown(a_chain_stops_at_zero_and_corrects_a_gate_that_grants_too_much,
                                  clean_up),
        cmocka_unit_test_teardown(every_member_sees_a_release_as_it_was_made, clean_up),
        cmocka_unit_test_teardown(
            a_refused_request_waits_its_time_and_its_own_surplus_does_not_wake_it, clean_up),
        cmocka_unit_test_teardown(a_release_wakes_a_request_which_then_gets_the_permits, clean_up),
        cmocka_unit_test_teardown(a_full_first_batch_wakes_the_next_request, clean_up),
        cmocka_unit_test_teardown(a_gate_can_name_a_time_or_wake_the_chains_it_is_in, clean_up),
        cmocka_unit_test_teardown(a_wake_between_the_refusal_and_the_wait_is_not_lost, clean_up),
        cmocka_unit_test_teardown(a_concurrency_gate_grants_what_is_free_at_once, clean_up),
        cmocka_unit_test_teardown(releasing_too_much_raises_no_limit, clean_up),
        cmocka_unit_test_teardown(a_full_batch_gate_grants_just_its_batch, clean_up),
        cmocka_unit_test_teardown(a_throughput_gate_grants_a_batch_at_most, clean_up),
        cmocka_unit_test_teardown(in_low_throughput_only_the_end_of_the_poll_lets_another_start,
                                  clean_up),
        cmocka_unit_test_teardown(low_throughput_means_one_poll_counting_those_left_from_high,
                                  clean_up),
        cmocka_unit_test_teardown(neither_a_failure_nor_an_empty_poll_under_load_lowers_throughput,
                                  clean_up),
        cmocka_unit_test_teardown(a_later_gates_refusal_leaves_no_poll_open, clean_up),
        cmocka_unit_test_teardown(a_caller_who_leaves_out_a_call_does_not_wedge_low_throughput,
                                  clean_up),
        cmocka_unit_test_teardown(near_the_limit_auto_polls_for_the_rest_and_always_poll_waits,
                                  clean_up),
        cmocka_unit_test_teardown(fixed_high_throughput_keeps_a_poll_for_each_batch_and_never_drops,
                                  clean_up),
        cmocka_unit_test_teardown(an_outer_limit_that_changes_caps_the_work_in_flight, clean_up),
        cmocka_unit_test_teardown(a_drain_waits_for_every_permit_and_leaves_the_gate_usable,
                                  clean_up),
        cmocka_unit_test_teardown(
            chains_on_many_threads_share_a_gate_without_passing_it_or_stalling, clean_up),
        cmocka_unit_test_teardown(a_gate_is_shared_once_a_member_of_it_is_in_another_chain,
                                  clean_up),
        cmocka_unit_test_teardown(a_gate_has_an_id_and_lasts_until_its_last_reference, clean_up),
        cmocka_unit_test_teardown(modes_have_names_both_ways, clean_up),
        cmocka_unit_test_teardown(what_cannot_work_is_refused, clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
