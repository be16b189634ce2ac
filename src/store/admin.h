/* Looking at and changing a store from outside a run. Every call blocks. A store that does not
 * exist yet is an empty one. */
#ifndef WEIR_STORE_ADMIN_H
#define WEIR_STORE_ADMIN_H

#include "port/done_marks.h"

/* Makes nothing unless `create`. The result serves only the calls below, and its `close`. */
weir_status store_attach(struct store **store, const struct adapter_context *context, bool create,
                         weir_error *error);

/* Sets source->journal. A store does that by itself for a source that was opened before it. */
void store_lend_journal(struct store *store, struct source *source, bool writable);

/* Borrowed until the next call on the store. */
struct store_summary {
    const char *label; /* the address, without secrets */
    bool known;        /* a consumer of this name has run here */
    uint64_t letters, waiting;
    struct segment_summary {
        struct segment_range range;
        struct position position;
        const char *owner;                /* or NULL */
        const struct done_section *marks; /* the furthest, if the letters are counted; or NULL */
    } * segments;
    size_t segment_count;
};

/* Counting letters takes time for each, so it is done only if asked for. */
weir_status store_summarize(struct store *store, bool count_letters, struct store_summary *summary,
                            weir_error *error);

/* In order of name. No transaction is open while the visitor runs, and false ends the list. */
weir_status store_list_consumers(struct store *store, bool (*visit)(const char *name, void *user),
                                 void *user, weir_error *error);

/* Chooses dead letters, or waiting messages. A NULL or 0 matches all. */
struct letter_choice {
    bool waiting;
    const char *id, *key;
    const char *error; /* a part of it, in any letter case */
    int64_t since;     /* the earliest time of failure, in milliseconds since 1970 */
};

/* By `error` and `since`. The error must be followed by a NUL. */
static inline bool letter_is_chosen(const struct letter_choice *choice, weir_bytes error,
                                    int64_t failed_at)
{
    return failed_at >= choice->since && (!choice->error || strcasestr(error.data, choice->error));
}

/* Times are in milliseconds since 1970. */
struct listed_letter {
    weir_message message;
    weir_bytes reason;
    int64_t failed_at;
    int64_t due_at; /* of a waiting message; 0 if that is not known */
};

/* The letter is borrowed for the call. False ends the list. */
typedef bool letter_visitor(const struct listed_letter *letter, void *user);
weir_status store_list_letters(struct store *store, const struct letter_choice *choice,
                               letter_visitor *visit, void *user, weir_error *error);
weir_status store_drop_letters(struct store *store, const char *id, const char *key,
                               uint64_t *dropped, weir_error *error);

enum waiting_change {
    WAITING_RETRY, /* makes them due now, and ends their groups' pauses */
    WAITING_DROP
};
/* It takes many transactions for many messages, so a failure may leave some changed. */
weir_status store_change_waiting(struct store *store, enum waiting_change change, const char *id,
                                 const char *key, uint64_t *count, weir_error *error);

/* Ends the pause of a limit key's waiting messages, and says whether there was one. */
weir_status store_resume_key(struct store *store, weir_bytes limit_key, bool *found,
                             weir_error *error);

/* Moves the segment whose id is *only, or all if that is NULL. The store must have been attached
 * with a source, which locates the target. */
weir_status store_reset(struct store *store, const uint32_t *only, const char *target,
                        weir_error *error);

enum reshaping { RESHAPE_SPLIT, RESHAPE_MERGE };
weir_status store_reshape(struct store *store, enum reshaping how, uint32_t segment,
                          weir_error *error);

#endif
