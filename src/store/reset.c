/* Moving a stopped consumer. Each segment gets a higher epoch, so an old owner that wakes up is
 * fenced. */
#include "base/error.h"
#include "store/admin.h"
#include "store/parts.h"

struct reset {
    struct sql_store *store;
    enum source_shape shape;
    struct stored_segments before; /* in `arena` */
    struct position *targets;      /* one each, or one for a consumer that never ran */
    struct arena arena;
};

static void refuse_while_running(struct sql_store *store, struct database *database,
                                 const char *owner)
{
    database_refuse(database, WEIR_DENIED, "\"%s\" is running, as %s: stop it before a reset%s",
                    store->host.settings->name, owner ? owner : "another process",
                    store->dialect->shared ? " (a process that was killed counts as running for "
                                             "`claim-timeout`)"
                                           : "");
}

static bool read_before(struct database *database, void *argument)
{
    struct reset *reset = argument;
    schema_make(reset->store, database);
    schema_add_consumer(reset->store, database, reset->shape);
    struct stored_segments now = segments_read(reset->store, database);
    size_t room = MAX(now.count, 1);
    reset->before = (struct stored_segments){
        arena_take_zeroed(&reset->arena, room * sizeof *now.items), now.count};
    reset->targets = arena_take(&reset->arena, room * sizeof *reset->targets);
    if (!reset->before.items || !reset->targets) {
        database_out_of_memory(database);
        return false;
    }
    for (size_t i = 0; i < now.count; i++) {
        reset->before.items[i] = now.items[i];
        if (now.items[i].owner) {
            refuse_while_running(reset->store, database, now.items[i].owner);
        }
    }
    if (now.count == 0 && reset->shape == SHAPE_PARTITIONED) {
        database_refuse(database, WEIR_NOT_FOUND,
                        "\"%s\" has no positions in %s yet: `start` says where it begins",
                        reset->store->host.settings->name, reset->store->label);
    }
    return true;
}

static void move_segment(struct reset *reset, struct database *database,
                         struct stored_segment segment, const struct position *target)
{
    int64_t furthest = MAX(segment.replay_until, segment.position.at);
    segment.replay_until = furthest > target->at ? furthest : INT64_MIN;
    segment.position = *target;
    segment.moved = false;
    segment.epoch++;
    segments_write(reset->store, database, &segment);
}

/* Such a letter would be delivered twice if its message came again, and would hold up its key's
 * earlier messages. Yet it may be the only copy that is left, so only the user may drop it. */
static void refuse_to_pass_letters(struct reset *reset, struct database *database)
{
    int64_t count = 0;
    bool own_positions = reset->shape == SHAPE_PARTITIONED;
    for (size_t i = 0; i < (own_positions ? reset->before.count : 1); i++) {
        struct reply passed = database_ask(
            database, SQL("SELECT count(*) FROM weir_letters WHERE consumer = ?1 AND position > ?2"
                          " AND (segment = ?3 OR ?4 = 0)",
                          reset->store->consumer, as_integer(reset->targets[i].at),
                          as_integer(reset->before.items[i].range.id), as_integer(own_positions)));
        count += reply_integer(&passed);
    }
    if (count > 0) {
        database_refuse(database, WEIR_DENIED,
                        "\"%s\" has %lld dead letter%s past that position: look with `weir dead "
                        "list`, and clear the way with `weir dead retry` or `weir dead drop`",
                        reset->store->host.settings->name, (long long)count, count == 1 ? "" : "s");
    }
}

static bool move_all(struct database *database, void *argument)
{
    struct reset *reset = argument;
    struct sql_store *store = reset->store;
    schema_lock(store, database);
    bool stopped = true;
    for (size_t i = 0; i < reset->before.count; i++) {
        stopped &= claims_seize(store, database, reset->before.items[i].range.id);
    }
    struct stored_segments now = segments_read(store, database);
    for (size_t i = 0; stopped && i < MIN(now.count, reset->before.count); i++) {
        stopped = now.items[i].range.id == reset->before.items[i].range.id;
    }
    if (!stopped || now.count != reset->before.count) {
        refuse_while_running(store, database, NULL);
        return false;
    }
    refuse_to_pass_letters(reset, database);
    for (size_t i = 0; i < now.count; i++) {
        move_segment(reset, database, now.items[i], &reset->targets[i]);
    }
    if (now.count == 0) {
        segments_lay_out(store, database, reset->shape, reset->targets);
    }
    database_send(database,
                  SQL("DELETE FROM weir_head_starts WHERE consumer = ?1", store->consumer), NULL);
    return true;
}

/* The source may take long to find its place, so no transaction is open meanwhile. */
weir_status store_reset(struct store *base, const char *target, weir_error *error)
{
    struct sql_store *store = sql_store_of(base);
    struct source *source = store->host.source;
    struct reset reset = {.store = store, .shape = source->traits.shape};
    weir_status status = store_transact(store, INTENT_WRITE, read_before, &reset, error);
    for (size_t i = 0; status == WEIR_OK && i < MAX(reset.before.count, 1); i++) {
        const struct stored_segment *segment = &reset.before.items[i];
        if (i > 0 && reset.shape == SHAPE_HASHED) {
            reset.targets[i] = reset.targets[0];
            continue;
        }
        status = source->ops->locate(source, segment->range.id, target,
                                     reset.before.count ? &segment->position : NULL,
                                     &reset.targets[i], error);
    }
    if (status == WEIR_OK) {
        status = store_transact(store, INTENT_WRITE, move_all, &reset, error);
    }
    arena_free(&reset.arena);
    return status;
}
