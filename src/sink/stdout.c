/* The stdout sink: each body and a line feed. Standard output is shared with other processes, so
 * it stays in blocking mode, and a thread that can be told to give up does the writing. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "client/worker_job.h"
#include "port/sink.h"

#define POLL_MILLIS 50 /* between looks at whether to give up */

struct output {
    struct sink sink;
    struct workers *workers;
    bool is_file;

    /* The worker's own. */
    struct buffer text;
    size_t torn;      /* how much of a line was written when its delivery was cancelled */
    uint64_t torn_id; /* a hash of that message's id */
};

/* A writable pipe takes PIPE_BUF bytes without blocking, and keeps them together. */
static size_t next_piece(const struct output *output, const char *text, size_t left)
{
    if (output->is_file || left <= PIPE_BUF) {
        return left;
    }
    const char *feed = memrchr(text, '\n', PIPE_BUF);
    return feed ? (size_t)(feed - text) + 1 : PIPE_BUF;
}

/* Writes the text from *written on. Returns 0 or an errno. */
static int write_text(const struct output *output, const struct delivery *delivery, size_t *written)
{
    while (*written < output->text.size) {
        if (weir_message_cancelled(delivery->messages[0]) || workers_closing(output->workers)) {
            return ECANCELED;
        }
        struct pollfd writable = {.fd = STDOUT_FILENO, .events = POLLOUT};
        if (!output->is_file && poll(&writable, 1, POLL_MILLIS) <= 0) {
            continue;
        }
        const char *text = output->text.data + *written;
        ssize_t size =
            write(STDOUT_FILENO, text, next_piece(output, text, output->text.size - *written));
        if (size < 0 && errno != EAGAIN && errno != EINTR) {
            return errno;
        }
        *written += (size_t)MAX(size, 0);
    }
    return 0;
}

/* Half a line at the end of a full file would spoil the first line that is appended later. */
static bool take_back(size_t size)
{
    struct stat file;
    off_t end = lseek(STDOUT_FILENO, 0, SEEK_CUR);
    return fstat(STDOUT_FILENO, &file) == 0 && file.st_size == end &&
           ftruncate(STDOUT_FILENO, end - (off_t)size) == 0 &&
           lseek(STDOUT_FILENO, -(off_t)size, SEEK_CUR) >= 0;
}

/* Acknowledges the lines that lie wholly within `written`, and returns how many they are. */
static uint32_t acknowledge(struct output *output, struct delivery *delivery, size_t written)
{
    uint32_t count = 0;
    for (; count < delivery->count && written > delivery->messages[count]->body.size; count++) {
        delivery->messages[count]->verdict = WEIR_ACK;
        written -= delivery->messages[count]->body.size + 1;
    }
    output->torn = written;
    output->torn_id = written > 0 ? bytes_hash(delivery->messages[count]->id, 0) : 0;
    return count;
}

/* A torn line is completed if its message comes next, and otherwise only ended. */
static enum outcome write_lines(void *owner, struct job *job)
{
    struct output *output = owner;
    struct delivery *delivery = CONTAINER_OF(job, struct delivery, job);
    buffer_clear(&output->text);
    buffer_add_char(&output->text, '\n');
    for (uint32_t i = 0; i < delivery->count; i++) {
        buffer_add(&output->text, delivery->messages[i]->body);
        buffer_add_char(&output->text, '\n');
    }
    bool other_is_torn =
        output->torn > 0 && output->torn_id != bytes_hash(delivery->messages[0]->id, 0);
    size_t written = other_is_torn ? 0 : 1 + output->torn;
    int code = output->text.failed ? ENOMEM : write_text(output, delivery, &written);
    uint32_t count = written > 0 ? acknowledge(output, delivery, written - 1) : 0;
    if (code == ECANCELED || code == ENOMEM) {
        delivery->messages[count]->verdict = WEIR_BUSY;
        weir_message_set_reason(delivery->messages[count],
                                code == ENOMEM ? "out of memory" : "nothing reads standard output");
    } else if (code != 0) {
        if (output->is_file && output->torn > 0 && take_back(output->torn)) {
            output->torn = 0;
        }
        error_system(&delivery->job.error, code, "cannot write to standard output");
        return OUTCOME_FATAL;
    }
    return OUTCOME_DONE;
}

static void stdout_deliver(struct sink *sink, struct delivery *delivery)
{
    struct output *output = CONTAINER_OF(sink, struct output, sink);
    if (!workers_run_job(output->workers, &delivery->job, write_lines, output)) {
        delivery_judge(delivery, WEIR_BUSY, "out of memory");
        job_finish(&delivery->job, OUTCOME_DONE);
    }
}

static void stdout_close(struct sink *sink)
{
    struct output *output = CONTAINER_OF(sink, struct output, sink);
    workers_free(output->workers);
    buffer_free(&output->text);
    free(output);
}

static bool stdout_matches(const struct settings *settings)
{
    return settings->sink && bytes_is_word(bytes_of(settings->sink), "stdout");
}

static weir_status stdout_describe(const struct settings *settings, struct sink_traits *traits,
                                   weir_error *error)
{
    (void)settings;
    (void)error;
    *traits = (struct sink_traits){.grouping = GROUP_BATCH, .max_bytes = MIB, .keeps_order = true};
    return WEIR_OK;
}

static weir_status stdout_open(struct sink **sink, const struct adapter_context *context,
                               const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {.deliver = stdout_deliver, .close = stdout_close};
    struct stat file;
    if (fstat(STDOUT_FILENO, &file) != 0) {
        return error_system(error, errno, "cannot write to standard output");
    }
    struct output *output = malloc(sizeof *output);
    if (!output) {
        return error_no_memory(error);
    }
    *output = (struct output){.sink = {&ops, *traits}, .is_file = S_ISREG(file.st_mode)};
    weir_status status = workers_new(&output->workers, context->loop, 1, error);
    if (status != WEIR_OK) {
        free(output);
        return status;
    }
    *sink = &output->sink;
    return WEIR_OK;
}

const struct sink_kind stdout_sink = {
    .matches = stdout_matches, .describe = stdout_describe, .open = stdout_open};
