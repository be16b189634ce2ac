/* A table as a log. The reader lives on one worker, which serves each fetch and, between fetches,
 * watches for a reason to make the next. */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/error.h"
#include "client/sql/postgres.h"
#include "client/sql/sqlite.h"
#include "client/worker_job.h"
#include "io/system.h"
#include "port/done_marks.h"
#include "source/table/outbox/outbox.h"

#define FETCH_SIZE 10000

struct table {
    struct source source;
    struct loop *loop;
    struct arena arena;
    struct table_options options;
    struct workers *worker;
    pthread_mutex_t reader_lock; /* the blocking calls use the reader from the loop's thread */
    struct table_reader *reader;
    int interrupt;      /* an eventfd that ends a watch */
    atomic_bool closed; /* ends every wait for the server */

    struct task watching;
    bool is_watching;
    bool eager;   /* the watch is to tell of more rows, as none has since the last fetch */
    bool fetched; /* a job was queued behind the watch */
    enum watch_result watched;
};

static bool table_matches(const char *address)
{
    return sqlite_path(address) || postgres_matches(address);
}

static weir_status table_describe(const struct settings *settings, struct arena *arena,
                                  struct source_traits *traits, weir_error *error)
{
    const char *path = sqlite_path(settings->source);
    const char *name = NULL;
    struct table_options options;
    weir_status status = table_parse_options(&options, settings, NULL, arena, error);
    if (status == WEIR_OK) {
        status = table_derive_name(&options, arena, &name, error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    if (path && !*path) {
        return error_set(error, WEIR_INVALID,
                         "source: sqlite: needs a path, such as sqlite:app.db");
    }
    if (path && table_settings(settings)->notify_channel) {
        return error_set(error, WEIR_INVALID,
                         "notify-channel: SQLite has no NOTIFY: lower poll-period instead");
    }
    *traits = (struct source_traits){
        .shape = SHAPE_HASHED,
        .system = path ? "sqlite" : "postgresql",
        .name = name,
        .default_store = settings->source,
        .batch = 1000,
        .fetch_size = FETCH_SIZE,
        .fetches = 1,
        .poll_period = WEIR_MILLIS(path ? 100 : 250),
        .backlog_period = WEIR_SECONDS(2),
        .has_columns = true,
        .ordered = true,
    };
    if (table_settings(settings)->consume == CONSUME_DELETE) {
        return outbox_describe(settings, traits, error);
    }
    if (table_settings(settings)->order_column) {
        return error_set(error, WEIR_INVALID,
                         "order-column: is for `consume delete`; a table that is only read goes by "
                         "its id-column");
    }
    return WEIR_OK;
}

static void run_watch(struct task *task)
{
    struct table *table = CONTAINER_OF(task, struct table, watching);
    pthread_mutex_lock(&table->reader_lock);
    table->watched = table->reader->ops->watch(table->reader, table->interrupt, table->eager);
    pthread_mutex_unlock(&table->reader_lock);
    eventfd_t count;
    eventfd_read(table->interrupt, &count);
}

/* The watch goes on even when the engine wants nothing: a listener that stops reading makes the
 * server keep every notification, until the application's own NOTIFY fails. */
static void start_watch(struct table *table, bool eager)
{
    if (table->reader->ops->watch) {
        assert(!table->is_watching);
        table->fetched = false;
        table->eager = eager;
        table->is_watching = true;
        workers_submit(table->worker, &table->watching);
    }
}

static void end_watch(struct table *table)
{
    if (table->is_watching) {
        eventfd_write(table->interrupt, 1);
    }
}

static void watch_done(struct task *task)
{
    struct table *table = CONTAINER_OF(task, struct table, watching);
    table->is_watching = false;
    if (table->closed) {
        return;
    }
    /* Even if a fetch has begun: it may be for a segment that is far behind. */
    if (table->watched != WATCH_INTERRUPTED) {
        table->source.readable = true;
        loop_hurry(table->loop);
    }
    if (table->fetched) {
        start_watch(table, true);
    } else if (table->watched != WATCH_DISCONNECTED) {
        start_watch(table, table->eager && table->watched == WATCH_INTERRUPTED);
    }
}

static enum outcome read_rows(void *owner, struct job *job)
{
    struct table *table = owner;
    pthread_mutex_lock(&table->reader_lock);
    enum outcome outcome =
        table->reader->ops->read(table->reader, CONTAINER_OF(job, struct fetch, job));
    pthread_mutex_unlock(&table->reader_lock);
    return outcome;
}

static enum outcome count_rows(void *owner, struct job *job)
{
    struct table *table = owner;
    pthread_mutex_lock(&table->reader_lock);
    weir_status status =
        reader_measure_backlog(table->reader, CONTAINER_OF(job, struct backlog_query, job));
    pthread_mutex_unlock(&table->reader_lock);
    return status == WEIR_OK ? OUTCOME_DONE : OUTCOME_AGAIN;
}

/* The one worker runs its tasks in order, so the next watch starts after the job. */
static void submit(struct table *table, struct job *job, job_function *run)
{
    if (!workers_run_job(table->worker, job, run, table)) {
        error_no_memory(&job->error);
        job_finish(job, OUTCOME_AGAIN);
    } else if (table->is_watching) {
        table->fetched = true;
        end_watch(table);
    } else {
        start_watch(table, true);
    }
}

static void table_fetch(struct source *source, struct fetch *fetch)
{
    fetch->reach = fetch->after;
    submit(CONTAINER_OF(source, struct table, source), &fetch->job, read_rows);
}

static void table_measure_backlog(struct source *source, struct backlog_query *query)
{
    submit(CONTAINER_OF(source, struct table, source), &query->job, count_rows);
}

static weir_status table_locate(struct source *source, uint32_t segment, const char *target,
                                const struct position *current, struct position *found,
                                weir_error *error)
{
    (void)segment;
    (void)current;
    struct table *table = CONTAINER_OF(source, struct table, source);
    bool start = strcmp(target, "start") == 0;
    if (!start && strcmp(target, "end") != 0) {
        char *rest;
        errno = 0;
        *found = (struct position){.at = strtoimax(target, &rest, 10)};
        if (errno || rest == target || *rest) {
            return error_set(error, WEIR_INVALID,
                             "\"%.*s\" is no place in a table: write start, end, or the id of the "
                             "last row to leave behind",
                             BYTES_ARG(bytes_of(target)));
        }
        return WEIR_OK;
    }
    struct bounds bounds = {0};
    end_watch(table);
    pthread_mutex_lock(&table->reader_lock);
    weir_status status = table->reader->ops->measure(table->reader, &bounds, error);
    pthread_mutex_unlock(&table->reader_lock);
    *found = start ? bounds.start : bounds.end;
    return status;
}

static weir_status table_find_blocker(struct source *source, const struct position *after,
                                      struct arena *arena, const char **blocker, weir_error *error)
{
    struct table *table = CONTAINER_OF(source, struct table, source);
    *blocker = NULL;
    if (!table->reader->ops->find_blocker) {
        return WEIR_OK;
    }
    end_watch(table);
    pthread_mutex_lock(&table->reader_lock);
    weir_status status =
        table->reader->ops->find_blocker(table->reader, after->at, arena, blocker, error);
    pthread_mutex_unlock(&table->reader_lock);
    return status;
}

static void table_note_furthest(struct source *source, const struct position *position,
                                const struct anchor *anchor)
{
    struct table_reader *reader = CONTAINER_OF(source, struct table, source)->reader;
    reader->furthest = *position;
    if (!anchor) {
        return;
    }
    /* An anchor has no lineage of its own, and a position has none until it has passed a row. */
    reader->marked = position->detail[DETAIL_LINEAGE] ? *position : reader_position(reader, 0, 0);
    reader->marked.at = anchor->at;
    reader->marked.detail[DETAIL_BODY_HASH] = anchor->digest;
}

static void table_close(struct source *source)
{
    struct table *table = CONTAINER_OF(source, struct table, source);
    table->closed = true;
    if (table->worker) {
        end_watch(table);
        workers_free(table->worker);
    }
    if (table->reader) {
        table->reader->ops->close(table->reader);
    }
    system_close(&table->interrupt);
    pthread_mutex_destroy(&table->reader_lock);
    arena_free(&table->arena);
    free(table);
}

static weir_status open_reader(struct table *table, weir_error *error)
{
#if WEIR_WITH_POSTGRES
    if (postgres_matches(table->options.settings->source)) {
        return postgres_reader_open(&table->reader, &table->options, &table->closed, error);
    }
#endif
    return sqlite_reader_open(&table->reader, &table->options, error);
}

static weir_status table_open(struct source **source, const struct adapter_context *context,
                              const struct source_traits *traits, weir_error *error)
{
    static const struct source_ops ops = {.fetch = table_fetch,
                                          .measure_backlog = table_measure_backlog,
                                          .locate = table_locate,
                                          .find_blocker = table_find_blocker,
                                          .note_furthest = table_note_furthest,
                                          .close = table_close};
    if (traits->shape == SHAPE_QUEUE) {
        return outbox_open(source, context, traits, error);
    }
    struct table *table = malloc(sizeof *table);
    if (!table) {
        return error_no_memory(error);
    }
    *table = (struct table){.source = {.ops = &ops, .traits = *traits},
                            .loop = context->loop,
                            .options.settings = context->settings,
                            .reader_lock = PTHREAD_MUTEX_INITIALIZER,
                            .interrupt = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .watching = {.run = run_watch, .done = watch_done}};
    weir_status status = table->interrupt < 0
                             ? error_system(error, errno, "cannot make an eventfd")
                             : table_parse_options(&table->options, context->settings,
                                                   context->wanted.named, &table->arena, error);
    if (status == WEIR_OK) {
        status = table_find_store(&table->options, &table->arena, error);
    }
    if (status == WEIR_OK) {
        status = open_reader(table, error);
    }
    if (status == WEIR_OK) {
        status = workers_new(&table->worker, context->loop, 1, error);
    }
    if (status != WEIR_OK) {
        table_close(&table->source);
        return status;
    }
    *source = &table->source;
    return WEIR_OK;
}

const struct source_kind table_source = {.options = &table_option_set,
                                         .matches = table_matches,
                                         .describe = table_describe,
                                         .open = table_open};
