#include "source/file/reader.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "io/clock.h"
#include "source/file/place.h"
#include "source/file/sniff.h"

#define FULL_BATCH MIB
#define MAX_WAIT WEIR_MILLIS(100) /* for a pipe */
#define MAX_UNDECIDED_TIME WEIR_SECONDS(1)
/* A pipe may never end. No `max-message-size` is above this. */
#define MAX_PIPED_LINE (1024 * (uint64_t)MIB)
/* Several writers do not all move to a new file at the same moment. */
#define ROTATION_GRACE WEIR_MILLIS(500)

/* Within this file WEIR_TIMEOUT means "nothing more for now", and WEIR_CLOSED "nothing, ever". */

/* Whether nothing will be added to what has been read of this generation. */
static bool is_complete(const struct file_reader *reader)
{
    return reader->lines.drained &&
           (!reader->follow || (successors_begun(&reader->successors) &&
                                clock_now() - reader->active_at >= ROTATION_GRACE));
}

/* Checks the format of the input's head. One that is still being written gets a moment to grow. */
static weir_status check_format(struct file_reader *reader, weir_error *error)
{
    weir_bytes head = lines_pending(&reader->lines);
    struct sniff sniff;
    if (!sniff_head(head, is_complete(reader), file_settings(reader->settings)->format, &sniff)) {
        return error_no_memory(error);
    }
    if (!sniff.sure && memchr(head.data, '\n', head.size)) {
        reader->undecided_at = MIN(reader->undecided_at, clock_now());
        sniff.sure = clock_now() - reader->undecided_at >= MAX_UNDECIDED_TIME;
    }
    if (sniff.sure && sniff.fault) {
        return error_set(error, WEIR_INVALID, "%s %s", reader->name, sniff.fault);
    }
    reader->format_checked = sniff.sure;
    return WEIR_OK;
}

static weir_status fill(struct file_reader *reader, weir_duration wait, weir_error *error)
{
    if (reader->lines.piped && reader->lines.dropped > MAX_PIPED_LINE) {
        return error_set(error, WEIR_INVALID,
                         "%s has gone on for %s with no line feed: each message must be one line",
                         reader->name, size_text(MAX_PIPED_LINE).text);
    }
    weir_status status = lines_fill(&reader->lines, wait);
    if (status == WEIR_CLOSED) {
        reader->placed = false;
        return WEIR_TIMEOUT;
    }
    if (status != WEIR_OK && status != WEIR_TIMEOUT) {
        return reader_failed(reader, error);
    }
    if (!reader->lines.drained || !successors_begun(&reader->successors)) {
        reader->active_at = clock_now();
    }
    return status;
}

static weir_status peek(struct file_reader *reader, bool may_wait, weir_time deadline,
                        struct line *line, weir_error *error)
{
    /* A followed file's end counts only if it has just been seen. */
    for (bool fresh = !reader->follow;; fresh = true) {
        bool complete = fresh && is_complete(reader);
        weir_status status = reader->format_checked ? WEIR_OK : check_format(reader, error);
        if (status != WEIR_OK ||
            (reader->format_checked && lines_peek(&reader->lines, complete, line))) {
            return status;
        }
        if (complete && !reader->follow) {
            return WEIR_CLOSED;
        }
        weir_duration left = deadline - clock_now();
        if (complete) {
            status = reader_move_on(reader, error);
            reader->lines.drained = false;
        } else if ((fresh && reader->lines.drained) || (reader->lines.piped && left < 0)) {
            status = WEIR_TIMEOUT;
        } else {
            status = fill(reader, may_wait ? left : 0, error);
        }
        if (status != WEIR_OK) {
            return status;
        }
    }
}

/* Resuming may leave the last line that was given ahead of the cursor, as it may have lacked its
 * end. If it has grown, it counts as a new one. */
static bool was_given(struct file_reader *reader, const struct line *line)
{
    if (reader->cursor.at >= reader->given.at) {
        return false;
    }
    struct position place = reader->cursor;
    place_advance(&place, line);
    if (place.detail[PLACE_CHAIN] == reader->given.detail[PLACE_CHAIN]) {
        return true;
    }
    log_warning(reader->logger,
                "line %" PRIu64 " of %s had no line feed when it was consumed, and has grown: "
                "taking it again, whole. Use `follow` for a file that is still being written",
                place.detail[PLACE_LINE], reader->name);
    reader->cursor.at = reader->given.at;
    return false;
}

/* Adds nothing, and moves nothing, without memory. */
static bool add_message(struct file_reader *reader, const struct line *line,
                        struct message_batch *batch)
{
    struct position place = reader->cursor;
    place_advance(&place, line);
    char text[MAX_PLACE_ID_SIZE];
    weir_bytes id = arena_copy(&batch->arena, (weir_bytes){text, place_id(&place, text)});
    uint64_t max_size = reader->settings->max_message_size;
    bool fits = line->size <= max_size;
    weir_bytes copy =
        fits ? arena_copy(&batch->arena, line->text)
             : arena_format(&batch->arena, "%" PRIu64 " bytes is over `max-message-size`, %s",
                            line->size, size_text(max_size).text);
    weir_message *message = id.data && copy.data ? message_batch_add(batch) : NULL;
    if (!message) {
        return false;
    }
    message->id = id;
    message->body = fits ? copy : bytes_of("");
    message->defect = fits ? NULL : copy.data;
    message->position = reader->cursor = reader->given = place;
    return true;
}

/* It peeks once more when the batch is full, to bring the end with the last message. */
static weir_status gather(struct file_reader *reader, struct fetch *fetch)
{
    struct message_batch *batch = &fetch->batch;
    weir_time deadline = clock_now() + MAX_WAIT;
    size_t max_bytes = MIN(fetch->max_bytes, FULL_BATCH);
    for (size_t bytes = 0;;) {
        struct line line;
        weir_status status = peek(reader, batch->count == 0, deadline, &line, &fetch->job.error);
        if (status != WEIR_OK) {
            return status;
        }
        if (line_is_blank(&line) || was_given(reader, &line)) {
            place_advance(&reader->cursor, &line);
        } else if (batch->count >= fetch->max_messages || bytes > max_bytes) {
            return WEIR_OK;
        } else if (add_message(reader, &line, batch)) {
            bytes += line.text.size;
        } else {
            return error_no_memory(&fetch->job.error);
        }
        lines_pass(&reader->lines, &line);
    }
}

enum outcome reader_fetch(struct file_reader *reader, struct fetch *fetch)
{
    weir_status status = reader_go_to(reader, &fetch->after, &fetch->job.error);
    if (status == WEIR_OK) {
        reader_watch(reader);
        status = gather(reader, fetch);
    }
    struct stat file;
    if (!reader->follow && fstat(reader->lines.fd, &file) == 0 && S_ISREG(file.st_mode)) {
        fetch->size = (uint64_t)file.st_size;
    }
    fetch->reach = fetch->after;
    fetch->ended = status == WEIR_CLOSED;
    /* Lines that came before a failure are given first: the next fetch meets it again. */
    if (status == WEIR_OK || status == WEIR_TIMEOUT || fetch->ended || fetch->batch.count > 0) {
        return OUTCOME_DONE;
    }
    return status == WEIR_NO_MEMORY || status == WEIR_IO ? OUTCOME_AGAIN : OUTCOME_FATAL;
}

static weir_status check_file(struct file_reader *reader, weir_error *error)
{
    weir_status status = reader_reopen(reader, error);
    while (status == WEIR_OK && !reader->format_checked && !reader->lines.drained) {
        status = fill(reader, 0, error);
        if (status == WEIR_OK) {
            status = check_format(reader, error);
        }
    }
    return status == WEIR_TIMEOUT ? WEIR_OK : status;
}

weir_status reader_open(struct file_reader *reader, const struct adapter_context *context,
                        const char *path, weir_error *error)
{
    *reader = (struct file_reader){.settings = context->settings,
                                   .logger = context->logger,
                                   .path = path,
                                   .name = path ? path : "standard input",
                                   .lines = {.fd = path ? -1 : STDIN_FILENO,
                                             .max_line_size = context->settings->max_message_size},
                                   .undecided_at = NEVER};
    struct stat file;
    if ((path ? stat(path, &file) : fstat(STDIN_FILENO, &file)) != 0) {
        return reader_failed(reader, error);
    }
    if (S_ISDIR(file.st_mode)) {
        return error_set(error, WEIR_INVALID, "%s is a directory: name one file", reader->name);
    }
    reader->lines.piped = !path || !S_ISREG(file.st_mode);
    reader->follow = file_settings(context->settings)->follow && path &&
                     (S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode));
    if (!reader->lines.piped) {
        return check_file(reader, error);
    }
    /* Opening a FIFO lets its writer start, so that is left to the first fetch. */
    return !path || access(path, R_OK) == 0 ? WEIR_OK : reader_failed(reader, error);
}
