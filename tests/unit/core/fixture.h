/* The lower components of the core, with no engine, and a source and a store that only note their
 * jobs. A test builds the component that it is about on top of these. */
#ifndef WEIR_TESTS_UNIT_CORE_FIXTURE_H
#define WEIR_TESTS_UNIT_CORE_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/tracker/tracker.h"

struct fixture {
    struct logger logger;
    struct run run;
    struct inflight inflight;
    struct scheduler *scheduler;
    struct source source;
    struct store store;
    struct backoff_state store_backoff;
    struct tracker *tracker; /* the test's, if it makes one */
    struct segment *segment; /* the one that entries are read into */
    struct list jobs;        /* that the source and the store have been given */
};

static struct fixture fixture;
static const struct retry_schedule one_second = {.range = {WEIR_SECONDS(1), WEIR_SECONDS(1)}};

static inline void note_job(struct job *job)
{
    list_append(&fixture.jobs, &job->link);
}

static inline void note_fetch(struct source *source, struct fetch *fetch)
{
    (void)source;
    note_job(&fetch->job);
}

static inline void note_settlement(struct source *source, struct settlement *settlement)
{
    (void)source;
    note_job(&settlement->job);
}

static inline void note_heartbeat(struct store *store, struct heartbeat *heartbeat)
{
    (void)store;
    note_job(&heartbeat->job);
}

static inline void note_claim(struct store *store, struct claim *claim)
{
    (void)store;
    note_job(&claim->job);
}

static inline void note_write(struct store *store, struct store_write *write)
{
    (void)store;
    note_job(&write->job);
}

static inline void note_lookup(struct store *store, struct key_lookup *lookup)
{
    (void)store;
    note_job(&lookup->job);
}

static inline void do_not_hurry(void *user)
{
    (void)user;
}

/* Returns the context for a tracker. */
static inline struct tracker_context fixture_open(enum source_shape shape, enum order order)
{
    static const struct source_ops source_ops = {.fetch = note_fetch, .settle = note_settlement};
    static const struct store_ops store_ops = {.heartbeat = note_heartbeat,
                                               .claim = note_claim,
                                               .write = note_write,
                                               .look_up = note_lookup};
    fixture = (struct fixture){.source = {.ops = &source_ops,
                                          .traits = {.shape = shape,
                                                     .fetch_size = 10,
                                                     .fetches = 4,
                                                     .settle_size = 10,
                                                     .first_lease = WEIR_SECONDS(30),
                                                     .lease = WEIR_SECONDS(30),
                                                     .max_lease = WEIR_FOREVER,
                                                     .max_delay = WEIR_SECONDS(900)}},
                               .store = {.ops = &store_ops},
                               .store_backoff = {.service = SERVICE_STORE}};
    run_init(&fixture.run, &fixture.logger, WEIR_SECONDS(20), 1);
    fixture.run.inbox.hurry = do_not_hurry;
    fixture.run.now = WEIR_SECONDS(1000);
    fixture.run.next_turn = NEVER;
    fixture.scheduler = scheduler_new(&fixture.run, &fixture.inflight,
                                      (struct scheduler_config){.order = order, .tag_count = 2});
    assert_non_null(fixture.scheduler);
    return (struct tracker_context){.run = &fixture.run,
                                    .inflight = &fixture.inflight,
                                    .scheduler = fixture.scheduler,
                                    .source = &fixture.source,
                                    .store = &fixture.store,
                                    .store_backoff = &fixture.store_backoff};
}

/* Gives the tracker its first turn, in which it opens its segment if that needs no claim. */
static inline void fixture_use(struct tracker *tracker)
{
    assert_non_null(tracker);
    fixture.tracker = tracker;
    tracker->ops->turn(tracker);
    fixture.segment = LIST_FIRST_OF(&fixture.inflight.segments, struct segment, link);
}

static inline int fixture_close(void **state)
{
    (void)state;
    assert_null(inflight_check(&fixture.inflight));
    assert_null(scheduler_check(fixture.scheduler, NULL));
    if (fixture.tracker) {
        fixture.tracker->ops->free(fixture.tracker);
    }
    scheduler_free(fixture.scheduler);
    inflight_free(&fixture.inflight);
    run_free(&fixture.run);
    return 0;
}

#define FIXTURE_TEST(name) cmocka_unit_test_teardown(name, fixture_close)

static inline void pass_time(weir_duration duration)
{
    fixture.run.now += duration;
    fixture.run.next_turn = NEVER;
    scheduler_turn(fixture.scheduler);
}

/* Reads one message into the segment, in a page of its own. It is not yet queued. */
static inline struct entry *read_entry(const char *key)
{
    struct segment *segment = fixture.segment;
    struct page *page =
        op_new(&fixture.run, sizeof *page, offsetof(struct page, fetch), NULL, NULL);
    assert_non_null(page);
    struct arena *arena = page->op.arena = &page->fetch.batch.arena;
    weir_message *message = message_batch_add(&page->fetch.batch);
    struct entry *entry = arena_take(arena, sizeof *entry);
    assert_non_null(message);
    assert_non_null(entry);
    page->started = page->arrived = fixture.run.now;
    page->fetch.after = segment->read.cursor;
    message->position.at = ++segment->read.cursor.at;
    message->id = arena_format(arena, "%d", (int)message->position.at);
    message->key = bytes_of(key);
    message->delay = -1;
    message->entry = entry;
    *entry = (struct entry){.message = message,
                            .page = page,
                            .segment = segment,
                            .before = &page->fetch.after,
                            .limit_key = message->key,
                            .key_hash = bytes_hash(message->key, 0),
                            .limit_key_hash = *key ? bytes_hash(message->key, 0) : 0,
                            .cost = 1,
                            .permit = true};
    page_add(&fixture.inflight, page);
    page_weigh(page);
    page->weight = page->size;
    if (fixture.tracker) {
        assert_true(fixture.tracker->ops->add(fixture.tracker, entry));
    } else {
        entry_add(entry);
    }
    page_unref(page);
    return entry;
}

static inline struct entry *queue_entry(const char *key)
{
    struct entry *entry = read_entry(key);
    assert_true(scheduler_add(fixture.scheduler, entry));
    return entry;
}

static inline struct entry *start_entry(const char *key)
{
    struct entry *entry = queue_entry(key);
    scheduler_start(fixture.scheduler, entry);
    return entry;
}

/* The oldest job that the source or the store has, as the struct that it is the `job` of. */
#define NEXT_JOB(type) ((type *)(void *)next_job())

static inline struct job *next_job(void)
{
    struct job *job = LIST_SHIFT(&fixture.jobs, struct job, link);
    assert_non_null(job);
    return job;
}

static inline void finish(struct job *job, enum outcome outcome)
{
    job->outcome = outcome;
    job->op->done(job->op->owner, job->op);
}

#endif
