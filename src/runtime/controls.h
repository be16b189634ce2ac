/* A consumer's pauses and overrides, and the JSON in which they are stored:
 *
 *   [{"kind": "pause", "name": "", "value": "", "at": 1767225600000},
 *    {"kind": "set", "name": "rate", "value": "5/s", "at": 1767225660000}]
 *
 * A resume stays in the list for a while, so that each process hears of it even if nothing was
 * paused: it also ends a wait that the receiver asked for. */
#ifndef WEIR_RUNTIME_CONTROLS_H
#define WEIR_RUNTIME_CONTROLS_H

#include "base/arena.h"
#include "base/buffer.h"

#define CONTROL_PAUSE "pause"
#define CONTROL_RESUME "resume"
#define CONTROL_SET "set"

#define NO_KEYS "the messages have no keys; set key or limit-key, such as /tenant"

#define MAX_PAUSED_KEYS 1000
#define MAX_PAUSED_KEY_SIZE 1024

struct control {
    const char *kind;  /* one that a later release adds is kept, and ignored */
    const char *name;  /* the option; or the limit key, and empty for the whole consumer */
    const char *value; /* of the option */
    int64_t at;        /* milliseconds since 1970 */
};

/* A zeroed one is empty. */
struct controls {
    struct arena arena;
    struct control *items;
    size_t count;
    weir_bytes text; /* that they were parsed from */
};

/* Empty text is an empty list. The list must be freed whatever this returns. */
weir_status controls_parse(struct controls *controls, weir_bytes text, weir_error *error);
void controls_free(struct controls *controls);

static inline bool control_is(const struct control *control, const char *kind)
{
    return strcmp(control->kind, kind) == 0;
}

/* NULL if there is none. */
const struct control *controls_find(const struct controls *controls, const char *kind,
                                    const char *name);

/* Writes the list as it is after the change. Setting to NULL removes an override. WEIR_INVALID for
 * a key that cannot be kept. */
weir_status controls_write_changed(struct buffer *out, const struct controls *controls,
                                   const struct control *change, weir_error *error);

/* The pause or the resume of a key, or of the whole consumer for NULL, as of now. */
weir_status control_of_pause(struct control *change, bool paused, const char *key,
                             weir_error *error);

/* Each appends the elements of a JSON array, for people and programs to read. */
void controls_describe_pauses(struct buffer *out, const struct controls *controls);
void controls_describe_overrides(struct buffer *out, const struct controls *controls);

#endif
