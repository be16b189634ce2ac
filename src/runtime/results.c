#include "runtime/results.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "client/sql/script.h"
#include "client/sql/sqlite.h"
#include "client/worker_job.h"
#include "config/config.h"
#include "io/append_file.h"
#include "io/output.h"
#include "store/store.h"

/* Standard output, a pipe or a device; or a file, where there is no store. */
struct line_output {
    struct result_output output;
    const struct named_part *named;
    const char *label;
    struct workers *workers;
    struct output_fd stream;
    struct append_file file; /* in place of that, if it is open */
    struct buffer lines;
};

static const char *statements_of(const struct settings *settings)
{
    return after_prefix(settings->results, "sql:");
}

void results_plan(struct settings *settings)
{
    const char *results = settings->results;
    if (!results) {
        return;
    }
    settings->wants_results = true;
    if (!statements_of(settings) && !bytes_is_word(bytes_of(results), "stdout") &&
        strcmp(results, "-") != 0) {
        settings->results_path = results;
    }
}

static weir_status check_statements(const struct settings *settings, weir_error *error)
{
    if (!settings->store) {
        return error_set(error, WEIR_INVALID,
                         "sql: runs in the store's database; set store to sqlite:PATH or "
                         "postgres://...");
    }
    struct arena arena = {0};
    struct sql_script script;
    enum sql_flavour flavour = sqlite_path(settings->store) ? FLAVOUR_SQLITE : FLAVOUR_POSTGRES;
    weir_status status = sql_script_parse(&script, &arena, statements_of(settings), flavour,
                                          SQL_RESULT_PARAMETERS, error);
    arena_free(&arena);
    if (status == WEIR_OK && script.count == 0) {
        return error_set(error, WEIR_INVALID,
                         "sql: needs a statement, as in sql:INSERT INTO answers VALUES (:id, "
                         ":result)");
    }
    return status;
}

static weir_status check_option(const struct plan *plan, weir_error *error)
{
    const struct settings *settings = &plan->settings;
    const char *path = settings->results_path;
    if (plan->sink && !plan->sink_traits.gives_results) {
        return error_set(error, WEIR_INVALID,
                         "this sink has none; they come from HTTP, exec:, pipe:, a stream, or a "
                         "handler of single messages");
    }
    if (path && (!*path || sqlite_path(path) || strstr(path, "://"))) {
        return error_set(error, WEIR_INVALID,
                         "name a file or stdout, or write sql:STATEMENTS, which run in the store");
    }
    if (plan->source_traits.lacks_ids && settings->id_from.kind == SELECT_NOTHING &&
        settings->store && (path || statements_of(settings))) {
        return error_set(error, WEIR_INVALID,
                         "needs an id to save one for each message, and this source gives none; "
                         "set id-from, such as attr:message_id or /event_id, or message:id to "
                         "accept repeats");
    }
    return statements_of(settings) ? check_statements(settings, error) : WEIR_OK;
}

weir_status results_check(const struct plan *plan, weir_error *error)
{
    weir_error cause;
    if (!plan->settings.results || check_option(plan, &cause) == WEIR_OK) {
        return WEIR_OK;
    }
    return error_set(error, cause.status, "%s: %s", config_place(plan->config, "results"),
                     cause.message);
}

static bool is_closing(const void *user)
{
    const struct line_output *self = user;
    return workers_closing(self->workers);
}

static weir_status write_to_stream(struct line_output *self, weir_error *error)
{
    size_t written = 0;
    int code = output_fd_write(&self->stream, buffer_bytes(&self->lines), &written);
    if (code == 0) {
        return WEIR_OK;
    }
    output_fd_take_back(&self->stream, written);
    return error_system(error, code, "cannot write to %s", self->label);
}

static weir_status write_to_file(struct line_output *self, weir_error *error)
{
    int64_t end;
    weir_status status = append_file_prepare(&self->file, &end, error);
    if (status != WEIR_OK) {
        return status;
    }
    return append_file_complete(&self->file, end, buffer_bytes(&self->lines), error);
}

static enum outcome write_lines(void *owner, struct job *job)
{
    struct line_output *self = owner;
    const struct result_batch *batch = &CONTAINER_OF(job, struct store_write, job)->results;
    weir_error error;
    buffer_clear(&self->lines);
    results_write_lines(&self->lines, batch->messages, batch->count, self->named);
    if (self->lines.failed) {
        error_no_memory(&error);
    } else if ((self->stream.fd < 0 ? write_to_file : write_to_stream)(self, &error) == WEIR_OK) {
        return OUTCOME_DONE;
    }
    error_format(&job->error, error.status, "results: %s", error.message);
    return OUTCOME_FATAL;
}

static void send_write(struct result_output *output, struct store_write *write)
{
    struct line_output *self = CONTAINER_OF(output, struct line_output, output);
    if (!workers_run_job(self->workers, &write->job, write_lines, self)) {
        error_no_memory(&write->job.error);
        job_finish(&write->job, OUTCOME_FATAL);
    }
}

void result_output_close(struct result_output *output)
{
    if (!output) {
        return;
    }
    struct line_output *self = CONTAINER_OF(output, struct line_output, output);
    workers_free(self->workers);
    if (self->stream.fd >= 0) {
        close(self->stream.fd);
    }
    append_file_close(&self->file);
    buffer_free(&self->lines);
    free(self);
}

static weir_status open_stream(struct line_output *self, const char *path, weir_error *error)
{
    struct stat about;
    self->stream.fd =
        path ? open(path, O_WRONLY | O_CLOEXEC) : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    if (self->stream.fd < 0 || fstat(self->stream.fd, &about) != 0) {
        return error_system(error, errno, "cannot write to %s", self->label);
    }
    self->stream.is_file = S_ISREG(about.st_mode);
    return WEIR_OK;
}

static weir_status open_output(struct result_output **output, const struct adapter_context *context,
                               bool is_file, weir_error *error)
{
    const char *path = context->settings->results_path;
    struct line_output *self = malloc(sizeof *self);
    if (!self) {
        return error_no_memory(error);
    }
    *self = (struct line_output){.output = {.write = send_write},
                                 .named = context->wanted.named,
                                 .label = path ? path : "standard output",
                                 .stream = {.fd = -1, .gives_up = is_closing, .user = self},
                                 .file = {.path = path, .fd = -1}};
    *output = &self->output;
    weir_error cause;
    if ((is_file ? append_file_open(&self->file, &cause) : open_stream(self, path, &cause)) !=
        WEIR_OK) {
        return error_set(error, cause.status, "results: %s", cause.message);
    }
    return workers_new(&self->workers, context->loop, 1, error);
}

static bool names_file(const char *path, const struct stat *file)
{
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_dev == file->st_dev &&
           other.st_ino == file->st_ino;
}

/* Says whether the path is a regular file, or would be made one. It makes none. */
static weir_status check_path(const struct settings *settings, bool *is_file, weir_error *error)
{
    const char *path = settings->results_path;
    const char *source = after_prefix(settings->source, "file:");
    char copy[PATH_MAX];
    struct stat about;
    snprintf(copy, sizeof copy, "%s", path);
    bool exists = stat(path, &about) == 0;
    *is_file = !exists || S_ISREG(about.st_mode);
    if (exists && S_ISDIR(about.st_mode)) {
        return error_set(error, WEIR_INVALID, "results: %s is a folder: name a file in it", path);
    }
    if (exists && *is_file &&
        (names_file(source ? source : settings->source, &about) ||
         (settings->store && names_file(sqlite_path(settings->store), &about)))) {
        return error_set(error, WEIR_INVALID,
                         "results: %s is the source or the store: name another file", path);
    }
    if (exists ? access(path, W_OK) != 0 : access(dirname(copy), W_OK | X_OK) != 0) {
        return error_system(error, errno, "results: cannot write to %s", path);
    }
    return WEIR_OK;
}

weir_status results_open(struct result_output **output, const struct plan *plan,
                         const struct adapter_context *context, weir_error *error)
{
    const struct settings *settings = context->settings;
    if (!settings->results) {
        bool may_lose = plan->purpose == PURPOSE_RETRY && plan->sink_traits.gives_results;
        return may_lose ? store_refuse_to_lose_results(context->store, error) : WEIR_OK;
    }
    bool is_file = false;
    weir_status status = settings->results_path ? check_path(settings, &is_file, error) : WEIR_OK;
    if (status != WEIR_OK) {
        return status;
    }
    if (context->store && (is_file || statements_of(settings))) {
        return store_open_results(context->store, statements_of(settings), error);
    }
    return context->probing ? WEIR_OK : open_output(output, context, is_file, error);
}
