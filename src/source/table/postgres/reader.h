/* What the parts of PostgreSQL's reader share. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_READER_H
#define WEIR_SOURCE_TABLE_POSTGRES_READER_H

#include "source/table/postgres/fence.h"
#include "source/table/postgres/rows.h"

#if WEIR_WITH_POSTGRES

struct postgres_reader {
    struct table_reader reader;
    struct postgres_session session;
    struct layout layout;
    struct buffer select[RAW_COUNT]; /* the queries for rows, up to their condition */
    uint64_t row_size;               /* lately */
    bool warned_of[HAZARD_COUNT];
    bool warned_of_shared_ids;

    weir_time recovered_at; /* when it last came back to a server that had crashed or failed over */
    /* The lowest position from before that, or a restore, that was found to name other rows. */
    int64_t refuted_at;
    weir_error refutation; /* WEIR_OK if there is none */

    /* All of this is forgotten with the connection. */
    struct fence fence;
    struct hole {
        bool open;
        int64_t after;
        weir_time since;
    } hole;
    weir_time facts_due_at;
    struct position verified; /* the last one whose row was compared, and is the same */
    struct {
        struct holder holder;
        char text[300];
    } blocker;
};

/* Checks that the table is still as it was inspected, and that ids up to the position are not being
 * given out again. *top is its highest id, or INT64_MIN. */
weir_status review_position(struct postgres_reader *postgres, const struct position *position,
                            int64_t *top, weir_error *error);
/* Whether the position is from before a crash, a failover, a restore or a change of the sequence.
 */
bool review_is_foreign(const struct postgres_reader *postgres, const struct position *position);

/* Adds the rows that follow the fetch's position, as far as the fence allows. */
weir_status scan_rows(struct postgres_reader *postgres, struct fetch *fetch);

/* Asks the fence about the open hole. Leaves it open, and may name the fetch's blocker, if it
 * cannot be passed yet. */
weir_status hole_try_to_pass(struct postgres_reader *postgres, struct fetch *fetch);
weir_status hole_find_blocker(struct postgres_reader *postgres, int64_t after, struct arena *arena,
                              const char **blocker, weir_error *error);
enum watch_result hole_watch(struct table_reader *reader, int interrupt, bool eager);

#endif

#endif
