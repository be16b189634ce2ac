/* What the parts of PostgreSQL's reader share. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_READER_H
#define WEIR_SOURCE_TABLE_POSTGRES_READER_H

#include "source/table/postgres/fence.h"
#include "source/table/postgres/rows.h"

#if WEIR_WITH_POSTGRES

struct postgres_reader {
    struct reader reader;
    struct session session;
    struct layout layout;
    struct buffer select; /* the query for rows, up to its condition */
    uint64_t row_size;    /* lately */

    /* All of this is forgotten with the connection. */
    struct fence fence;
    struct hole {
        bool open;
        int64_t after;
        weir_time since;
    } hole;
    weir_time review_at;
    struct position reviewed;
    struct {
        struct holder holder;
        char text[300];
    } blocker;
};

/* Connects and inspects the table, unless there is a connection. */
weir_status postgres_attach(struct postgres_reader *postgres, weir_error *error);

/* Attaches, and from time to time checks that the table is still the one that was inspected and
 * that ids up to the position are not being given out again. */
weir_status review_position(struct postgres_reader *postgres, const struct position *position,
                            weir_error *error);

/* Asks the fence about the open hole. Leaves it open, and may name the fetch's blocker, if it
 * cannot be passed yet. */
weir_status hole_face(struct postgres_reader *postgres, struct fetch *fetch);
weir_status hole_find_blocker(struct reader *reader, int64_t after, struct arena *arena,
                              const char **blocker, weir_error *error);
enum watched hole_watch(struct reader *reader, int summons, bool eager);

#endif

#endif
