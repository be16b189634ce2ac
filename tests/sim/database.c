/* A store whose claims expire, after PostgreSQL. It fences as the port says, and then checks that
 * no position passes a message that is not safe. */
#include "base/error.h"
#include "port/done_marks.h"
#include "world.h"

static void split_row(struct world *world, struct row *row)
{
    struct row *half = &world->rows[world->row_count++];
    uint32_t bit = row->range.mask + 1;
    row->range.mask |= bit;
    row->owner = NULL;
    row->wanted = false;
    row->claimed = false;
    *half = *row;
    half->range.id |= bit;
    struct buffer whole = row->marks;
    struct arena arena = {0};
    struct done_marks marks;
    row->marks = half->marks = (struct buffer){0};
    check(world, done_marks_decode(buffer_bytes(&whole), &arena, &marks) == WEIR_OK);
    done_marks_narrow(&row->marks, &marks, row->range);
    done_marks_narrow(&half->marks, &marks, half->range);
    arena_free(&arena);
    buffer_free(&whole);
    half->epoch = ++world->epochs;
    row->epoch = ++world->epochs;
}

void database_create(struct world *world)
{
    world->row_count = world->shape == SHAPE_QUEUE && !world->segmented ? 0 : 1;
    while (world->row_count < world->segments) {
        struct row *widest = world->rows;
        for (size_t i = 1; i < world->row_count; i++) {
            widest = world->rows[i].range.mask < widest->range.mask ? &world->rows[i] : widest;
        }
        if (world->shape == SHAPE_HASHED || world->segmented) {
            split_row(world, widest);
        } else {
            world->rows[world->row_count].range.id = (uint32_t)world->row_count;
            world->row_count++;
        }
    }
}

struct row *database_row(struct world *world, uint32_t id)
{
    for (size_t i = 0; i < world->row_count; i++) {
        if (world->rows[i].range.id == id) {
            return &world->rows[i];
        }
    }
    return NULL;
}

static bool is_owned(const struct world *world, const struct row *row)
{
    return row->owner && row->expires > world->now;
}

static bool is_anothers(const struct process *process, const struct row *row)
{
    return is_owned(process->world, row) &&
           (row->owner != process || row->owner_life != process->life);
}

bool database_split(struct world *world, uint32_t id)
{
    struct row *row = database_row(world, id);
    row->wanted = true;
    if (is_owned(world, row)) {
        return false;
    }
    split_row(world, row);
    return true;
}

bool database_merge(struct world *world, uint32_t id)
{
    uint32_t mask = database_row(world, id)->range.mask;
    uint32_t bit = (mask + 1) / 2;
    struct row *low = database_row(world, id & ~bit);
    struct row *high = database_row(world, id | bit);
    if (mask == 0 || !high || low->range.mask != mask || high->range.mask != mask) {
        return true; /* it has no other half */
    }
    low->wanted = high->wanted = true;
    if (is_owned(world, low) || is_owned(world, high)) {
        return false;
    }
    const struct row *ahead = low->position > high->position ? low : high;
    world->done_ranges[world->done_range_count++] =
        (struct done_range){ahead->range, ahead->position};
    buffer_add(&low->marks, buffer_bytes(&high->marks));
    buffer_free(&high->marks);
    *low = (struct row){.marks = low->marks,
                        .range = {low->range.id, mask >> 1},
                        .position = MIN(low->position, high->position),
                        .epoch = ++world->epochs};
    *high = world->rows[--world->row_count];
    world->rows[world->row_count] = (struct row){0};
    return true;
}

static bool is_unreachable(struct process *process, struct job *job)
{
    if (process->world->store_down) {
        error_format(&job->error, WEIR_IO, "the store is down");
        answer(process, job, OUTCOME_AGAIN);
    }
    return process->world->store_down || fails(process, job);
}

static void heartbeat_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct heartbeat *heartbeat = job;
    weir_duration timeout = process->settings.claim_timeout;
    if (is_unreachable(process, &heartbeat->job)) {
        return;
    }
    for (size_t i = 0; i < heartbeat->renewal_count; i++) {
        struct row *row = database_row(world, heartbeat->renewals[i].segment);
        heartbeat->renewals[i].kept =
            row && row->owner && row->epoch == heartbeat->renewals[i].epoch;
        if (heartbeat->renewals[i].kept) {
            row->expires = world->now + timeout;
        }
    }
    heartbeat->rows = arena_take(&heartbeat->arena, MAX_ROWS * sizeof *heartbeat->rows);
    heartbeat->members = arena_take(&heartbeat->arena, MAX_PROCESSES * sizeof *heartbeat->members);
    for (const struct row *row = world->rows; row < world->rows + world->row_count; row++) {
        heartbeat->rows[heartbeat->row_count++] =
            (struct segment_row){.range = row->range,
                                 .owner = is_anothers(process, row) ? "another" : NULL,
                                 .wanted = row->wanted};
    }
    process->last_heartbeat = world->now;
    for (struct process *each = world->processes; each < world->processes + MAX_PROCESSES; each++) {
        heartbeat->self = each == process ? heartbeat->member_count : heartbeat->self;
        if (each->last_heartbeat + timeout > world->now) {
            heartbeat->members[heartbeat->member_count++] = each->settings.max_segments;
        }
    }
    answer(process, &heartbeat->job, OUTCOME_DONE);
}

static void claim_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct claim *claim = job;
    struct row *row = database_row(world, claim->range.id);
    if (is_unreachable(process, &claim->job)) {
        return;
    }
    if (!row || row->range.mask != claim->range.mask || row->wanted ||
        (is_anothers(process, row) && !claim->assigned)) {
        error_format(&claim->job.error, WEIR_IO, "it is taken");
        answer(process, &claim->job, OUTCOME_FENCED);
        return;
    }
    world->claims++;
    row->owner = process;
    row->owner_life = process->life;
    row->expires = world->now + process->settings.claim_timeout;
    claim->previous_epoch = row->claimed ? row->epoch : 0;
    claim->marks = arena_copy(&claim->arena, buffer_bytes(&row->marks));
    row->claimed = true;
    claim->epoch = row->epoch = ++world->epochs;
    claim->position = (struct position){.at = row->position};
    claim->replay_until = world->replay_until;
    claim->done_ranges = arena_take(&claim->arena, sizeof world->done_ranges);
    claim->done_range_count = world->done_range_count;
    memcpy(claim->done_ranges, world->done_ranges, sizeof world->done_ranges);
    for (int i = 0; i < world->count; i++) {
        claim->has_letters |= world->items[i].dead || world->items[i].waiting;
    }
    answer(process, &claim->job, OUTCOME_DONE);
}

void database_check_prefix(const struct process *process, const struct row *row, int64_t to)
{
    const struct world *world = process->world;
    for (int64_t at = row->position; at < to; at++) {
        const struct item *item = &world->items[at];
        check(world, !journal_owns(world, row->range, item) || is_safe(process, item));
    }
}

void database_keep_marks(struct process *process, struct row *row, weir_bytes marks)
{
    struct world *world = process->world;
    struct arena arena = {0};
    struct done_marks decoded;
    check(world, done_marks_decode(marks, &arena, &decoded) == WEIR_OK);
    const struct done_section *highest = done_marks_highest(&decoded);
    for (int64_t at = row->position; highest && at < highest->high; at++) {
        const struct item *item = &world->items[at];
        const weir_message message = {.position.at = at + 1};
        const struct mark *attempts;
        check(world, is_safe(process, item) || !journal_owns(world, row->range, item) ||
                         !done_marks_find(&decoded, &message, hash_of(item), &attempts));
    }
    arena_free(&arena);
    buffer_clear(&row->marks);
    buffer_add(&row->marks, marks);
    world->mark_writes += marks.size > 0 ? 1 : 0;
}

bool database_commit(struct process *process, const struct progress *progress, step *apply,
                     void *job)
{
    struct world *world = process->world;
    struct row *row = progress->present ? database_row(world, progress->segment) : NULL;
    if (progress->present &&
        (!row || row->epoch != progress->epoch || row->position != progress->from.at)) {
        return false;
    }
    apply(process, job);
    world->writes++;
    if (row) {
        check(world, progress->to.at >= row->position);
        database_check_prefix(process, row, progress->to.at);
        row->position = progress->to.at;
        if (progress->marks.data) {
            database_keep_marks(process, row, progress->marks);
        }
    }
    return true;
}

static void write_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct store_write *write = job;
    if (is_unreachable(process, &write->job)) {
        return;
    }
    bool known =
        !saved_fit(process, write) || !stored_fits(process, write) ||
        (database_commit(process, &write->progress, stored_write, write) && !faults(world));
    /* Nothing fences a queue's message that may or may not wait in the store by now. */
    for (size_t i = 0; !known && !write->progress.present && i < write->count; i++) {
        struct item *item = item_of(world, write->messages[i].message);
        item->may_repeat = item->may_repeat || item->waiting;
    }
    struct row *row = database_row(world, write->progress.segment);
    if (write->release && row && row->epoch == write->progress.epoch) {
        row->owner = NULL;
    }
    error_format(&write->job.error, WEIR_IO, "refused, fenced, or the commit's result is unknown");
    answer(process, &write->job, known ? OUTCOME_DONE : OUTCOME_FENCED);
}

static void lookup_arrives(struct process *process, void *job)
{
    struct key_lookup *lookup = job;
    if (is_unreachable(process, &lookup->job)) {
        return;
    }
    for (size_t i = 0; i < lookup->count; i++) {
        const struct item *item = item_of(process->world, lookup->messages[i]);
        lookup->behind[i] = stored_has_ahead(process->world, item, lookup->waiting_only);
    }
    answer(process, &lookup->job, OUTCOME_DONE);
}

static struct process *process_of(struct store *store)
{
    return CONTAINER_OF(store, struct process, store);
}

static void send(struct store *store, step *arrives, void *job)
{
    struct process *process = process_of(store);
    later(process, latency(process->world), arrives, job);
}

static void send_in_turn(struct store *store, weir_duration takes, step *arrives, void *job)
{
    struct process *process = process_of(store);
    struct world *world = process->world;
    process->claiming_until = MAX(process->claiming_until, world->now) + takes;
    later(process, process->claiming_until - world->now + latency(world), arrives, job);
}

static void send_heartbeat(struct store *store, struct heartbeat *heartbeat)
{
    trace_call(process_of(store), "heartbeat", (int64_t)heartbeat->renewal_count, 0);
    send_in_turn(store, 0, heartbeat_arrives, heartbeat);
}

static void send_claim(struct store *store, struct claim *claim)
{
    struct process *process = process_of(store);
    trace_call(process, "claim", claim->range.id, claim->position.at);
    send_in_turn(store, process->world->claim_takes, claim_arrives, claim);
}

static void send_write(struct store *store, struct store_write *write)
{
    trace_call(process_of(store), "write", write->progress.to.at, write->release);
    for (size_t i = 0; i < write->count; i++) {
        trace_message(process_of(store), write->messages[i].message, write->messages[i].as);
    }
    send(store, write_arrives, write);
}

static void send_lookup(struct store *store, struct key_lookup *lookup)
{
    for (size_t i = 0; i < lookup->count; i++) {
        trace_message(process_of(store), lookup->messages[i], 0);
    }
    send(store, lookup_arrives, lookup);
}

void database_attach(struct process *process)
{
    static const struct store_ops ops = {.heartbeat = send_heartbeat,
                                         .claim = send_claim,
                                         .write = send_write,
                                         .look_up = send_lookup};
    process->store = (struct store){
        .ops = &ops, .claims_expire = true, .keeps_waits = !process->world->old_store};
}
