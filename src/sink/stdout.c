/* The stdout sink: each body and a line feed. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "client/worker_job.h"
#include "io/output.h"
#include "port/sink.h"

struct output {
    struct sink sink;
    struct workers *workers;
    struct output_fd out;

    /* The worker's own. */
    const struct delivery *delivery;
    struct buffer text;
    size_t torn;      /* how much of a line was written when its delivery was cancelled */
    uint64_t torn_id; /* a hash of that message's id */
};

static bool gives_up(const void *user)
{
    const struct output *output = user;
    return weir_message_cancelled(output->delivery->messages[0]) ||
           workers_closing(output->workers);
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
    output->delivery = delivery;
    buffer_clear(&output->text);
    buffer_add_char(&output->text, '\n');
    for (uint32_t i = 0; i < delivery->count; i++) {
        buffer_add(&output->text, delivery->messages[i]->body);
        buffer_add_char(&output->text, '\n');
    }
    bool other_is_torn =
        output->torn > 0 && output->torn_id != bytes_hash(delivery->messages[0]->id, 0);
    size_t written = other_is_torn ? 0 : 1 + output->torn;
    int code = output->text.failed
                   ? ENOMEM
                   : output_fd_write(&output->out, buffer_bytes(&output->text), &written);
    uint32_t count = written > 0 ? acknowledge(output, delivery, written - 1) : 0;
    if (code == ECANCELED || code == ENOMEM) {
        delivery->messages[count]->verdict = WEIR_BUSY;
        weir_message_set_reason(delivery->messages[count],
                                code == ENOMEM ? "out of memory" : "nothing reads standard output");
    } else if (code != 0) {
        if (output->torn > 0 && output_fd_take_back(&output->out, output->torn)) {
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
    *output = (struct output){.sink = {&ops, *traits},
                              .out = {.fd = STDOUT_FILENO,
                                      .is_file = S_ISREG(file.st_mode),
                                      .gives_up = gives_up,
                                      .user = output}};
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
