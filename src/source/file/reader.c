#include "source/file/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "io/clock.h"
#include "source/file/place.h"
#include "source/file/sniff.h"

#define FULL_PARCEL MIB
#define LONGEST_WAIT WEIR_MILLIS(100) /* for a pipe */
#define LONGEST_DOUBT WEIR_SECONDS(1)
/* Several writers do not all move to a new file at the same moment. */
#define ROTATION_GRACE WEIR_MILLIS(500)

/* Within this file WEIR_TIMEOUT means "nothing more for now", and WEIR_CLOSED "nothing, ever". */

static weir_status cannot_read(const struct reader *reader, weir_error *error)
{
    int code = errno;
    weir_status status = error_system(error, code, "cannot read %s", reader->name);
    return code == EAGAIN ? WEIR_TIMEOUT : status;
}

static void adopt(struct reader *reader, int fd)
{
    if (reader->path && reader->lines.fd >= 0) {
        close(reader->lines.fd);
    }
    reader->lines.fd = fd;
}

/* Keeps the file that it has if the path names none just now. A followed FIFO is opened for writing
 * too, so that it does not end when a writer leaves. */
static weir_status reopen(struct reader *reader, weir_error *error)
{
    int access = reader->lines.piped && reader->follow ? O_RDWR : O_RDONLY;
    int fd = open(reader->path, access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0) {
        adopt(reader, fd);
    } else if (errno != ENOENT || reader->lines.fd < 0) {
        return cannot_read(reader, error);
    }
    return WEIR_OK;
}

/* Whether nothing will be added to what has been read of this generation. */
static bool is_complete(const struct reader *reader)
{
    return reader->lines.drained &&
           (!reader->follow || (successors_begun(&reader->successors) &&
                                clock_now() - reader->stirred_at >= ROTATION_GRACE));
}

/* Judges the head of the input. One that is still being written gets a moment to make its case. */
static weir_status vet(struct reader *reader, weir_error *error)
{
    weir_bytes head = lines_pending(&reader->lines);
    struct sniff sniff;
    if (!sniff_head(head, is_complete(reader), reader->settings->format, &sniff)) {
        return error_no_memory(error);
    }
    if (!sniff.sure && memchr(head.data, '\n', head.size)) {
        reader->doubted_at = MIN(reader->doubted_at, clock_now());
        sniff.sure = clock_now() - reader->doubted_at >= LONGEST_DOUBT;
    }
    if (sniff.sure && sniff.fault) {
        return error_set(error, WEIR_INVALID, "%s %s", reader->name, sniff.fault);
    }
    reader->vetted = sniff.sure;
    return WEIR_OK;
}

static void begin(struct reader *reader, struct position start)
{
    lines_seek(&reader->lines, 0);
    reader->cursor = start;
    reader->placed = true;
    reader->vetted = reader->follow && start.at > 0; /* a rotated file may start with anything */
    reader->doubted_at = NEVER;
}

static weir_status refuse_changed(const struct reader *reader, enum likeness likeness,
                                  weir_error *error)
{
    return error_set(error, WEIR_INVALID,
                     "%s was %s after its first %" PRIu64 " lines were consumed, and reading it "
                     "again could repeat their effects: restore it, or say where to go on with "
                     "`weir reset --to` start, end, or the number of the last line that is done",
                     reader->name, likeness == LIKE_SHORTER ? "truncated" : "edited or replaced",
                     reader->given.detail[PLACE_LINE]);
}

/* Goes on after `given` if the open file has those lines. */
static weir_status try_resume(struct reader *reader, enum likeness *likeness, weir_error *error)
{
    if (!place_find(&reader->lines, &reader->given, true, likeness, &reader->cursor)) {
        return cannot_read(reader, error);
    }
    reader->placed = reader->vetted = *likeness == LIKE_SAME;
    return WEIR_OK;
}

/* Rotation has renamed or copied the file that `given` is in: the rest of that comes first. */
static weir_status try_rotated(struct reader *reader, weir_error *error)
{
    int fd;
    if (!rotation_find(reader->path, &reader->given, !reader->placed, &fd, &reader->successors)) {
        reader->placed = false;
        return cannot_read(reader, error);
    }
    if (fd < 0) {
        return WEIR_OK;
    }
    adopt(reader, fd);
    enum likeness likeness;
    weir_status status = try_resume(reader, &likeness, error);
    return status == WEIR_OK && !reader->placed ? WEIR_TIMEOUT : status;
}

/* Finds `given` in the open file, or in a rotated one if `search` is set, or starts afresh. */
static weir_status resume(struct reader *reader, bool search, weir_error *error)
{
    const struct position *given = &reader->given;
    reader->placed = false;
    if (reader->lines.piped || given->detail[PLACE_LINE] == 0) {
        bool seeded = given->detail[PLACE_SEED] != 0 && !reader->lines.piped;
        begin(reader, seeded ? *given : place_first(&reader->lines, given->at));
        return WEIR_OK;
    }
    enum likeness likeness;
    weir_status status = try_resume(reader, &likeness, error);
    if (status == WEIR_OK && search && !(reader->placed && place_is_from(given, &reader->lines))) {
        status = try_rotated(reader, error);
    }
    if (status != WEIR_OK || reader->placed) {
        return status;
    }
    if (likeness != LIKE_ANOTHER) {
        return refuse_changed(reader, likeness, error);
    }
    log_warning(reader->logger,
                "%s was replaced or truncated after line %" PRIu64 ": reading it from its start",
                reader->name, given->detail[PLACE_LINE]);
    begin(reader, place_first(&reader->lines, given->at));
    return WEIR_OK;
}

static weir_status go_to(struct reader *reader, const struct position *after, weir_error *error)
{
    if (reader->placed && after->at == reader->given.at) {
        return WEIR_OK;
    }
    if (reader->placed && reader->lines.piped) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "lines of %s have to be read again, which a pipe cannot do: "
                         "save the input to a file, and consume that",
                         reader->name);
    }
    reader->placed = false;
    reader->given = *after;
    successors_close(&reader->successors);
    weir_status status = reader->path ? reopen(reader, error) : WEIR_OK;
    return status == WEIR_OK ? resume(reader, reader->follow, error) : status;
}

/* A file that still has a name was rotated. One that has none may have been saved by an editor. */
static weir_status move_on(struct reader *reader, weir_error *error)
{
    struct stat old;
    bool rotated = fstat(reader->lines.fd, &old) == 0 && old.st_nlink > 0;
    adopt(reader, successors_shift(&reader->successors));
    if (!rotated) {
        return resume(reader, false, error);
    }
    log_info(reader->logger, "%s was rotated: going on with the new file", reader->name);
    begin(reader, place_first(&reader->lines, reader->given.at));
    return WEIR_OK;
}

static weir_status fill(struct reader *reader, weir_duration wait, weir_error *error)
{
    weir_status status = lines_fill(&reader->lines, wait);
    if (status == WEIR_CLOSED) {
        reader->placed = false;
        return WEIR_TIMEOUT;
    }
    if (status != WEIR_OK && status != WEIR_TIMEOUT) {
        return cannot_read(reader, error);
    }
    if (!reader->lines.drained || !successors_begun(&reader->successors)) {
        reader->stirred_at = clock_now();
    }
    return status;
}

static weir_status peek(struct reader *reader, bool patient, weir_time deadline, struct line *line,
                        weir_error *error)
{
    /* A followed file's end counts only if it has just been seen. */
    for (bool fresh = !reader->follow;; fresh = true) {
        bool complete = fresh && is_complete(reader);
        weir_status status = reader->vetted ? WEIR_OK : vet(reader, error);
        if (status != WEIR_OK || (reader->vetted && lines_peek(&reader->lines, complete, line))) {
            return status;
        }
        if (complete && !reader->follow) {
            return WEIR_CLOSED;
        }
        weir_duration left = deadline - clock_now();
        if (complete) {
            status = move_on(reader, error);
            reader->lines.drained = false;
        } else if ((fresh && reader->lines.drained) || (reader->lines.piped && left < 0)) {
            status = WEIR_TIMEOUT;
        } else {
            status = fill(reader, patient ? left : 0, error);
        }
        if (status != WEIR_OK) {
            return status;
        }
    }
}

/* Resuming may leave the last line that was given ahead of the cursor, as it may have lacked its
 * end. If it has grown, it counts as a new one. */
static bool was_given(struct reader *reader, const struct line *line)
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
static bool add_message(struct reader *reader, const struct line *line, struct parcel *parcel)
{
    struct position place = reader->cursor;
    place_advance(&place, line);
    char text[LONGEST_PLACE_ID];
    weir_bytes id = arena_copy(&parcel->arena, (weir_bytes){text, place_id(&place, text)});
    uint64_t most = reader->settings->max_message_size;
    bool fits = line->size <= most;
    weir_bytes copy =
        fits ? arena_copy(&parcel->arena, line->text)
             : arena_format(&parcel->arena, "%" PRIu64 " bytes is over `max-message-size`, %s",
                            line->size, size_text(most).text);
    weir_message *message = id.data && copy.data ? parcel_add(parcel) : NULL;
    if (!message) {
        return false;
    }
    message->id = id;
    message->body = fits ? copy : bytes_of("");
    message->defect = fits ? NULL : copy.data;
    message->position = reader->cursor = reader->given = place;
    return true;
}

/* It peeks once more when the parcel is full, to bring the end with the last message. */
static weir_status gather(struct reader *reader, struct fetch *fetch)
{
    struct parcel *parcel = &fetch->parcel;
    weir_time deadline = clock_now() + LONGEST_WAIT;
    size_t most_bytes = MIN(fetch->most_bytes, FULL_PARCEL);
    for (size_t bytes = 0;;) {
        struct line line;
        weir_status status = peek(reader, parcel->count == 0, deadline, &line, &fetch->job.error);
        if (status != WEIR_OK) {
            return status;
        }
        if (line_is_blank(&line) || was_given(reader, &line)) {
            place_advance(&reader->cursor, &line);
        } else if (parcel->count >= fetch->most || bytes > most_bytes) {
            return WEIR_OK;
        } else if (add_message(reader, &line, parcel)) {
            bytes += line.text.size;
        } else {
            return error_no_memory(&fetch->job.error);
        }
        lines_pass(&reader->lines, &line);
    }
}

void reader_watch(struct reader *reader)
{
    if (!reader->placed || !reader->follow || reader->lines.piped) {
        return;
    }
    successors_watch(&reader->successors, reader->path, reader->lines.fd);
    bool full = reader->successors.count == MOST_SUCCESSORS;
    if (full && !reader->told_behind) {
        log_warning(reader->logger, "%s is %d rotations ahead, and further ones may be missed",
                    reader->name, MOST_SUCCESSORS);
    }
    reader->told_behind = full;
}

enum outcome reader_fetch(struct reader *reader, struct fetch *fetch)
{
    weir_status status = go_to(reader, &fetch->after, &fetch->job.error);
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
    if (status == WEIR_OK || status == WEIR_TIMEOUT || fetch->ended || fetch->parcel.count > 0) {
        return OUTCOME_DONE;
    }
    return status == WEIR_NO_MEMORY || status == WEIR_IO ? OUTCOME_AGAIN : OUTCOME_FATAL;
}

/* A replay keeps its ids. A file that is not the one that was read gets new ones. */
static bool find_start(struct reader *reader, const struct position *current, bool anew,
                       struct position *start)
{
    enum likeness likeness = LIKE_SAME;
    if (!current || current->detail[PLACE_SEED] == 0) {
        likeness = LIKE_ANOTHER;
    } else if (current->detail[PLACE_LINE] > 0 &&
               !place_find(&reader->lines, current, true, &likeness, start)) {
        return false;
    }
    *start = likeness == LIKE_SAME || (likeness != LIKE_ANOTHER && !anew)
                 ? place_rewound(current)
                 : place_first(&reader->lines, current ? current->at : 0);
    return true;
}

weir_status reader_locate(struct reader *reader, const char *target, const struct position *current,
                          struct position *found, weir_error *error)
{
    bool start = bytes_is_word(bytes_of(target), "start");
    bool end = bytes_is_word(bytes_of(target), "end");
    if (!start && !end && (!*target || target[strspn(target, "0123456789")] != '\0')) {
        return error_set(error, WEIR_INVALID,
                         "\"%s\" is no place in a file: give start, end or a line number", target);
    }
    if (reader->lines.piped) {
        *found = (struct position){current ? current->at : 0, {0}};
        return start ? WEIR_OK
                     : error_set(error, WEIR_INVALID,
                                 "%s can only be read from its start, as it is no regular file",
                                 reader->name);
    }
    uint64_t last = end ? UINT64_MAX : strtoull(target, NULL, 10);
    uint64_t count;
    reader->placed = false;
    if (!find_start(reader, current, last == 0, found) ||
        !place_walk(&reader->lines, last, reader->follow, found, &count)) {
        return cannot_read(reader, error);
    }
    if (!end && count < last) {
        return error_set(error, WEIR_INVALID, "%s has no line %s: its last is %" PRIu64,
                         reader->name, target, count);
    }
    return WEIR_OK;
}

static weir_status vet_file(struct reader *reader, weir_error *error)
{
    weir_status status = reopen(reader, error);
    while (status == WEIR_OK && !reader->vetted && !reader->lines.drained) {
        status = fill(reader, 0, error);
        status = status == WEIR_OK ? vet(reader, error) : status;
    }
    return status == WEIR_TIMEOUT ? WEIR_OK : status;
}

weir_status reader_open(struct reader *reader, const struct host *host, const char *path,
                        weir_error *error)
{
    *reader = (struct reader){
        .settings = host->settings,
        .logger = host->logger,
        .path = path,
        .name = path ? path : "standard input",
        .lines = {.fd = path ? -1 : STDIN_FILENO, .longest = host->settings->max_message_size},
        .doubted_at = NEVER};
    struct stat file;
    if ((path ? stat(path, &file) : fstat(STDIN_FILENO, &file)) != 0) {
        return cannot_read(reader, error);
    }
    if (S_ISDIR(file.st_mode)) {
        return error_set(error, WEIR_INVALID, "%s is a directory: name one file", reader->name);
    }
    reader->lines.piped = !path || !S_ISREG(file.st_mode);
    reader->follow =
        host->settings->follow && path && (S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode));
    if (!reader->lines.piped) {
        return vet_file(reader, error);
    }
    /* Opening a FIFO lets its writer start, so that is left to the first fetch. */
    return !path || access(path, R_OK) == 0 ? WEIR_OK : cannot_read(reader, error);
}

void reader_close(struct reader *reader)
{
    adopt(reader, -1);
    successors_close(&reader->successors);
    lines_free(&reader->lines);
}
