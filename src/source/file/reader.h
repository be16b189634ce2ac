/* Reads a file or a pipe as messages, from any position. It blocks, and one thread at a time may
 * use it. */
#ifndef WEIR_SOURCE_FILE_READER_H
#define WEIR_SOURCE_FILE_READER_H

#include "port/source.h"
#include "source/file/lines.h"
#include "source/file/rotation.h"
#include "source/file/sniff.h"

struct file_reader {
    const struct settings *settings;
    const struct logger *logger;
    const char *path; /* NULL for standard input */
    const char *name; /* for messages */
    bool follow;
    struct lines lines;
    struct sniff_hints hints;
    struct sniff sniff; /* the latest */
    bool told_of_header;
    struct successors successors;
    bool warned_behind; /* the log has heard that more of those cannot be opened */

    bool placed;            /* the next line of `lines` is the one after `cursor` */
    struct position cursor; /* `given`, but for blank lines, a resumption or a new generation */
    struct position given;  /* where the last fetch ended */
    int64_t limit;          /* the input counts as ending at this `at` */
    bool format_checked;    /* the head of this generation has shown its format */
    weir_time undecided_at; /* when a head that could not be judged yet was first seen */
    weir_time active_at;    /* when the file last grew, or was still the one that the path names */

    uint64_t lines_passed, messages_given; /* in this run */
};

/* Refuses a file in the wrong format. The reader must be closed whatever this returns. */
weir_status reader_open(struct file_reader *reader, const struct adapter_context *context,
                        const char *path, bool follow, const atomic_bool *cancelled,
                        weir_error *error);
/* Fills in the results, or the job's error. */
enum outcome reader_fetch(struct file_reader *reader, struct fetch *fetch);
/* Notes a rotation, as each fetch does. */
void reader_watch(struct file_reader *reader);
/* As source_ops.locate. */
weir_status reader_locate(struct file_reader *reader, const char *target,
                          const struct position *current, struct position *found,
                          weir_error *error);
void reader_close(struct file_reader *reader);

/* What a position counts. */
static inline const char *reader_unit(const struct file_reader *reader)
{
    return reader->lines.decoder.options.format == FORMAT_JSON ? "item" : "line";
}

/* The steps of a fetch. WEIR_TIMEOUT means "nothing more for now", WEIR_CLOSED "nothing, ever". */

/* Makes the next line the one after that position, in whichever file has it. */
weir_status reader_go_to(struct file_reader *reader, const struct position *after,
                         weir_error *error);
/* Likewise, but WEIR_NOT_FOUND unless the open file has the lines up to there. */
weir_status reader_find(struct file_reader *reader, const struct position *after,
                        weir_error *error);
/* Reads until so many bytes of lines are in the buffer, or a regular file has no more. */
weir_status reader_prime(struct file_reader *reader, size_t size, weir_error *error);
/* Adds messages, and their size to *bytes. WEIR_OK means that the batch is full. */
weir_status reader_gather(struct file_reader *reader, struct fetch *fetch, size_t *bytes);
/* Ends a fetch whose last step had that status. */
enum outcome reader_outcome(struct fetch *fetch, weir_status status);

/* What reader.c asks of resume.c. */

/* Explains errno. */
weir_status reader_failed(const struct file_reader *reader, weir_error *error);
weir_status reader_reopen(struct file_reader *reader, weir_error *error);
/* Goes from a finished file to its successor. */
weir_status reader_move_on(struct file_reader *reader, weir_error *error);

#endif
