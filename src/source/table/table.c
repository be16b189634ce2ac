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
#include "source/table/reader.h"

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

static weir_status select_column(struct table_options *options, struct arena *arena,
                                 const struct named_part *part, bool in_template, weir_error *error)
{
    struct selector selector = part->selector;
    if (selector.kind != SELECT_COLUMN && selector.kind != SELECT_ATTRIBUTE) {
        return WEIR_OK;
    }
    struct selected *selected = options->selected;
    const struct selected *end = selected + options->selected_count;
    while (selected < end && strcmp(selected->attribute, selector.name) != 0) {
        selected++;
    }
    selected->is_in_template = selected->is_in_template || in_template;
    selected->is_attribute = selected->is_attribute || !in_template;
    if (selected < end) {
        return WEIR_OK;
    }
    options->selected_count++;
    selected->option = part->option;
    selected->attribute = selector.name;
    return name_parse(arena, part->option, selector.name, &selected->column, error);
}

static weir_status select_columns(struct table_options *options, const struct named_part *named,
                                  struct arena *arena, weir_error *error)
{
    const struct settings *settings = options->settings;
    const struct named_part attributes[] = {
        {.option = "id-from", .selector = settings->id_from},
        {.option = "key", .selector = settings->key},
        {.option = "limit-key", .selector = settings->limit_key},
        {.option = "tag", .selector = settings->tag},
        {.option = "cost", .selector = settings->cost.selector},
        {.option = "filter", .selector = settings->filter.selector}};
    size_t room = COUNT_OF(attributes) + TRACE_FIELD_COUNT;
    for (const struct named_part *part = named; part; part = part->next) {
        room++;
    }
    for (const struct stated_cost *cost = settings->stated_costs; cost; cost = cost->next) {
        room++;
    }
    options->selected = arena_take_zeroed(arena, room * sizeof *options->selected);
    options->cells = arena_take(arena, room * sizeof *options->cells);
    weir_status status = options->selected && options->cells ? WEIR_OK : error_no_memory(error);
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(attributes); i++) {
        status = select_column(options, arena, &attributes[i], false, error);
    }
    for (const struct stated_cost *cost = settings->stated_costs; status == WEIR_OK && cost;
         cost = cost->next) {
        struct named_part part = {.option = cost->option, .selector = cost->selector};
        status = select_column(options, arena, &part, false, error);
    }
    for (const struct named_part *part = named; status == WEIR_OK && part; part = part->next) {
        status = select_column(options, arena, part, true, error);
    }
    options->named_count = options->selected_count;
    return status;
}

static weir_status parse_options(struct table_options *options, const struct settings *settings,
                                 const struct named_part *named, struct arena *arena,
                                 weir_error *error)
{
    const struct table_settings *own = table_settings(settings);
    const struct {
        const char *option, *text;
        struct name *name;
    } names[] = {
        {"id-column", own->id_column ? own->id_column : "id", &options->id},
        {"body-column", own->body_column ? own->body_column : "body", &options->body},
        {"notify-channel", own->notify_channel, &options->channel},
    };
    *options = (struct table_options){.settings = settings};
    if (!own->table) {
        return error_set(error, WEIR_INVALID,
                         "source: a database needs the table to read, such as --table events");
    }
    weir_status status = table_name_parse(arena, own->table, &options->table, error);
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(names); i++) {
        if (names[i].text) {
            status = name_parse(arena, names[i].option, names[i].text, names[i].name, error);
        }
    }
    return status == WEIR_OK ? select_columns(options, named, arena, error) : status;
}

/* Which database an address leads to, whatever its role, password and options. */
static weir_status name_database(const char *address, struct arena *arena, const char **name,
                                 weir_error *error)
{
    const char *path = sqlite_path(address);
    struct postgres_name server = {"none"};
    while (path && after_prefix(path, "./")) {
        path += 2;
    }
    weir_status status =
        postgres_matches(address) ? postgres_describe(address, &server, error) : WEIR_OK;
    if (status == WEIR_OK) {
        *name = arena_format(arena, "%s%s", path ? "sqlite:" : "", path ? path : server.text).data;
        status = *name ? WEIR_OK : error_no_memory(error);
    }
    return status;
}

/* A store in the table's own database moves with it, so there the name leaves the address out.
 * The usual spellings of one table give one name: another name would read it all again. */
static weir_status derive_name(const struct table_options *options, struct arena *arena,
                               const char **name, weir_error *error)
{
    const struct settings *settings = options->settings;
    const char *source = "", *store = "";
    weir_status status = name_database(settings->source, arena, &source, error);
    if (status == WEIR_OK) {
        status = name_database(settings->store ? settings->store : settings->source, arena, &store,
                               error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    const char *schema = options->table.schema.folded;
    if (!schema || strcmp(schema, sqlite_path(source) ? "main" : "public") == 0) {
        schema = "";
    }
    bool apart = strcmp(source, store) != 0;
    *name = arena_format(arena, "%s%s%s%s%s", apart ? source : "", apart ? "/" : "table:", schema,
                         *schema ? "." : "", options->table.table.folded)
                .data;
    return *name ? WEIR_OK : error_no_memory(error);
}

static weir_status find_store(struct table_options *options, struct arena *arena, weir_error *error)
{
    const struct settings *settings = options->settings;
    const char *source = "", *store = "";
    if (!settings->store) {
        return WEIR_OK;
    }
    weir_status status = name_database(settings->source, arena, &source, error);
    if (status == WEIR_OK) {
        status = name_database(settings->store, arena, &store, error);
    }
    options->holds_store = status == WEIR_OK && strcmp(source, store) == 0;
    return status;
}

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
    weir_status status = parse_options(&options, settings, NULL, arena, error);
    if (status == WEIR_OK) {
        status = derive_name(&options, arena, &name, error);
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
                             : parse_options(&table->options, context->settings,
                                             context->wanted.named, &table->arena, error);
    if (status == WEIR_OK) {
        status = find_store(&table->options, &table->arena, error);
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
