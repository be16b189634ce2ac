/* A segment's done marks. They hold only for the epoch that their row names, so whatever raises the
 * epoch without knowing of them makes them void. Whoever changes them has locked the segment. */
#include "store/parts.h"

#define OF_SEGMENT " WHERE consumer = ?1 AND segment = ?2"
#define PRESENT_EPOCH "(SELECT epoch FROM weir_segments" OF_SEGMENT ")"

weir_bytes marks_read(struct sql_store *store, struct database *database, uint32_t segment)
{
    if (!store->store.keeps_waits) {
        return (weir_bytes){0};
    }
    struct reply found = database_ask(database, SQL("SELECT marks FROM weir_marks" OF_SEGMENT
                                                    " AND epoch = " PRESENT_EPOCH,
                                                    store->consumer, as_integer(segment)));
    return found.count > 0 ? found.cells->bytes : (weir_bytes){0};
}

const struct done_section *marks_highest(struct sql_store *store, struct database *database,
                                         uint32_t segment)
{
    struct done_marks marks;
    weir_bytes bytes = marks_read(store, database, segment);
    if (done_marks_decode(bytes, &database->arena, &marks) == WEIR_NO_MEMORY) {
        database_out_of_memory(database);
    }
    return done_marks_highest(&marks);
}

void marks_replace(struct sql_store *store, struct database *database, uint32_t segment,
                   weir_bytes marks)
{
    if (!store->store.keeps_waits) {
        return;
    }
    struct value id = as_integer(segment);
    database_send(database, SQL("DELETE FROM weir_marks" OF_SEGMENT, store->consumer, id), NULL);
    if (marks.size > 0) {
        database_send(database,
                      SQL("INSERT INTO weir_marks VALUES (?1, ?2, " PRESENT_EPOCH ", -1, 0, ?3)",
                          store->consumer, id, as_bytes(marks)),
                      NULL);
    }
}

void marks_update(struct sql_store *store, struct database *database, uint32_t segment,
                  weir_bytes marks)
{
    if (store->store.keeps_waits) {
        database_send(database,
                      SQL("UPDATE weir_marks SET marks = ?3" OF_SEGMENT, store->consumer,
                          as_integer(segment), as_bytes(marks)),
                      NULL);
    }
}

void marks_carry_forward(struct sql_store *store, struct database *database, uint32_t segment)
{
    if (store->store.keeps_waits) {
        database_send(database,
                      SQL("UPDATE weir_marks SET epoch = epoch + 1" OF_SEGMENT
                          " AND epoch + 1 = " PRESENT_EPOCH,
                          store->consumer, as_integer(segment)),
                      NULL);
    }
}

void marks_claim(struct sql_store *store, struct database *database, struct claim *claim)
{
    claim->marks = (weir_bytes){0};
    claim->previous_epoch = 0;
    if (!store->store.keeps_waits) {
        return;
    }
    struct value id = as_integer(claim->range.id);
    struct reply found;
    database_send(database,
                  SQL("SELECT marks, claimed_epoch = epoch - 1 AND recovered_at = {recovered}"
                      " FROM weir_marks" OF_SEGMENT " AND epoch = " PRESENT_EPOCH,
                      store->consumer, id),
                  &found);
    database_send(database,
                  SQL("INSERT INTO weir_marks VALUES (?1, ?2, " PRESENT_EPOCH ", " PRESENT_EPOCH ","
                      " {recovered}, ?3) ON CONFLICT (consumer, segment) DO UPDATE"
                      " SET marks = CASE WHEN weir_marks.epoch = excluded.epoch"
                      "  THEN weir_marks.marks ELSE ?3 END, epoch = excluded.epoch,"
                      " claimed_epoch = excluded.epoch, recovered_at = excluded.recovered_at",
                      store->consumer, id, as_bytes((weir_bytes){0})),
                  NULL);
    if (!database_wait(database) || found.count == 0) {
        return;
    }
    claim->marks = arena_copy(&claim->arena, found.cells[0].bytes);
    if (!claim->marks.data) {
        database_out_of_memory(database);
    }
    if (found.cells[1].integer) {
        claim->previous_epoch = claim->epoch - 1;
    }
}
