#include "store/tally.h"

#include "base/error.h"
#include "base/error_pattern.h"
#include "store/parts.h"

#define ROWS_IN_A_PAGE 2000
#define MAX_GROUPS 50000
#define MAX_TALLY_BYTES (16 * MIB)
#define MAX_ERROR_SIZE 300

enum { ROW_NUMBER, ROW_KEY, ROW_ERROR, ROW_FAILED_AT, ROW_STATE };

struct tallying {
    struct sql_store *store;
    const struct letter_choice *choice;
    int64_t after;
    struct reply page;
    struct buffer pattern;
};

static bool read_page(struct database *database, void *argument)
{
    struct tallying *self = argument;
    self->page = (struct reply){0};
    if (schema_find(self->store, database)) {
        database_use_indexes(database);
        self->page = database_ask(
            database,
            SQL("SELECT number, key, error, failed_at, state FROM weir_letters"
                " WHERE consumer = ?1 AND number > ?2 AND state <> 'waiting'"
                " AND (?3 IS NULL OR id = ?3) AND (?4 IS NULL OR key = ?4)"
                " ORDER BY number LIMIT ?5",
                self->store->consumer, as_integer(self->after), as_bytes_or_null(self->choice->id),
                as_bytes_or_null(self->choice->key), as_integer(ROWS_IN_A_PAGE)));
    }
    return false;
}

/* *group is NULL if there is no room for another. False without memory. */
static bool find_group(struct letter_tally *tally, struct letter_groups *groups, weir_bytes name,
                       struct letter_group **group)
{
    uint64_t hash = bytes_hash(name, 0);
    struct map_entry *entry = map_find(&groups->map, name, hash);
    *group = entry ? CONTAINER_OF(entry, struct letter_group, entry) : NULL;
    if (entry || groups->map.count == MAX_GROUPS || tally->arena.size > MAX_TALLY_BYTES) {
        return true;
    }
    struct letter_group *made = arena_take_zeroed(&tally->arena, sizeof *made);
    if (!made) {
        return false;
    }
    made->entry = (struct map_entry){.key = arena_copy(&tally->arena, name), .hash = hash};
    made->oldest = INT64_MAX;
    if (!made->entry.key.data || !map_add(&groups->map, &made->entry)) {
        return false;
    }
    *(groups->last ? &groups->last->next : &groups->first) = made;
    *group = groups->last = made;
    return true;
}

/* False without memory. */
static bool add_to_group(struct letter_tally *tally, struct letter_groups *groups, weir_bytes name,
                         const struct value *row, bool parked)
{
    struct letter_group *group;
    if (!find_group(tally, groups, name, &group)) {
        return false;
    }
    if (!group) {
        return true;
    }
    group->count++;
    group->oldest = MIN(group->oldest, row[ROW_FAILED_AT].integer);
    group->newest = MAX(group->newest, row[ROW_FAILED_AT].integer);
    if (parked) {
        group->parked++;
    } else if (!group->error.data) {
        weir_bytes error = row[ROW_ERROR].bytes;
        error.size = MIN(error.size, MAX_ERROR_SIZE);
        group->error = arena_copy(&tally->arena, error);
    }
    return parked || group->error.data;
}

static bool add_row(struct tallying *self, struct letter_tally *tally, const struct value *row)
{
    weir_bytes key = row[ROW_KEY].bytes;
    bool parked = bytes_is(row[ROW_STATE].bytes, "parked");
    tally->count++;
    if (key.size > 0 && !add_to_group(tally, &tally->keys, key, row, parked)) {
        return false;
    }
    if (parked) {
        tally->parked++;
        return true;
    }
    error_write_pattern(&self->pattern, row[ROW_ERROR].bytes);
    return !self->pattern.failed &&
           add_to_group(tally, &tally->errors, buffer_bytes(&self->pattern), row, false);
}

weir_status store_tally_letters(struct store *store, const struct letter_choice *choice,
                                struct letter_tally *tally, weir_error *error)
{
    struct tallying self = {.store = sql_store_of(store), .choice = choice};
    weir_status status;
    do {
        status = store_transact(self.store, INTENT_READ, read_page, &self, error);
        for (size_t i = 0; status == WEIR_OK && i < self.page.count; i++) {
            const struct value *row = reply_row(&self.page, i);
            self.after = row[ROW_NUMBER].integer;
            if (letter_is_chosen(choice, row[ROW_ERROR].bytes, row[ROW_FAILED_AT].integer) &&
                !add_row(&self, tally, row)) {
                status = error_no_memory(error);
            }
        }
    } while (status == WEIR_OK && self.page.count == ROWS_IN_A_PAGE);
    buffer_free(&self.pattern);
    return status;
}

void letter_tally_free(struct letter_tally *tally)
{
    map_free(&tally->errors.map);
    map_free(&tally->keys.map);
    arena_free(&tally->arena);
}
