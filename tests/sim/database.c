/* A store whose claims expire, after PostgreSQL. It fences as the port says, and then checks that
 * no position passes a message that is not safe. */
#include "base/error.h"
#include "world.h"

static void split_row(struct world *world, struct row *row)
{
    struct row *half = &world->rows[world->row_count++];
    uint32_t bit = row->range.mask + 1;
    row->range.mask |= bit;
    row->owner = NULL;
    row->wanted = false;
    *half = *row;
    half->range.id |= bit;
    half->epoch = ++world->epochs;
    row->epoch = ++world->epochs;
}

void database_create(struct world *world)
{
    world->row_count = world->shape == SHAPE_QUEUE ? 0 : 1;
    while (world->row_count < world->segments) {
        struct row *widest = world->rows;
        for (size_t i = 1; i < world->row_count; i++) {
            widest = world->rows[i].range.mask < widest->range.mask ? &world->rows[i] : widest;
        }
        if (world->shape == SHAPE_HASHED) {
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
    world->head_starts[world->head_start_count++] =
        (struct head_start){ahead->range, ahead->position};
    *low = (struct row){.range = {low->range.id, mask >> 1},
                        .position = MIN(low->position, high->position),
                        .epoch = ++world->epochs};
    *high = world->rows[--world->row_count];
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

static void survey_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct survey *survey = job;
    weir_duration timeout = process->settings.claim_timeout;
    if (is_unreachable(process, &survey->job)) {
        return;
    }
    for (size_t i = 0; i < survey->renewal_count; i++) {
        struct row *row = database_row(world, survey->renewals[i].segment);
        survey->renewals[i].kept = row && row->owner && row->epoch == survey->renewals[i].epoch;
        if (survey->renewals[i].kept) {
            row->expires = world->now + timeout;
        }
    }
    survey->rows = arena_take(&survey->arena, MOST_ROWS * sizeof *survey->rows);
    survey->members = arena_take(&survey->arena, MOST_PROCESSES * sizeof *survey->members);
    for (const struct row *row = world->rows; row < world->rows + world->row_count; row++) {
        survey->rows[survey->row_count++] = (struct segment_row){
            row->range, is_anothers(process, row) ? "another" : NULL, row->wanted};
    }
    process->surveyed = world->now;
    for (struct process *each = world->processes; each < world->processes + MOST_PROCESSES;
         each++) {
        survey->self = each == process ? survey->member_count : survey->self;
        if (each->surveyed + timeout > world->now) {
            survey->members[survey->member_count++] = each->settings.max_segments;
        }
    }
    answer(process, &survey->job, OUTCOME_DONE);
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
    claim->epoch = row->epoch = ++world->epochs;
    claim->position = (struct position){.at = row->position};
    claim->replay_until = world->replay_until;
    claim->head_starts = arena_take(&claim->arena, sizeof world->head_starts);
    claim->head_start_count = world->head_start_count;
    memcpy(claim->head_starts, world->head_starts, sizeof world->head_starts);
    for (int i = 0; i < world->count; i++) {
        claim->has_letters |= world->entries[i].dead;
    }
    answer(process, &claim->job, OUTCOME_DONE);
}

void database_check_prefix(const struct process *process, const struct row *row, int64_t to)
{
    const struct world *world = process->world;
    for (int64_t at = row->position; at < to; at++) {
        const struct entry *entry = &world->entries[at];
        check(world, !journal_owns(world, row->range, entry) || is_safe(process, entry));
    }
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
    }
    return true;
}

/* Of this one's key, up to and including it in a log. */
static int letters_ahead(const struct world *world, const struct entry *entry)
{
    int count = 0;
    int at = world->shape == SHAPE_QUEUE ? world->last_of_key[entry->key] : entry->index;
    for (; at >= 0; at = world->entries[at].previous) {
        count += world->entries[at].dead;
    }
    return count;
}

static void write_letters(struct process *process, void *job)
{
    struct world *world = process->world;
    const struct record *record = job;
    for (size_t i = 0; i < record->letter_count; i++) {
        struct entry *entry = entry_of(world, record->letters[i].message);
        check(world, record->letters[i].message->reason);
        if (!(record->seen && entry->seen)) {
            check(world, !process->sink.traits.transactional || entry->successes == 0);
            entry->dead = true;
            entry->seen = record->seen;
        }
    }
}

static bool letters_fit(struct world *world, struct record *record)
{
    int added[MOST_KEYS] = {0};
    bool fit = true;
    for (struct letter *each = record->letters; each < record->letters + record->letter_count;
         each++) {
        const struct entry *entry = entry_of(world, each->message);
        if (each->follower) {
            int ahead = letters_ahead(world, entry) + added[entry->key]++;
            each->fit = ahead == 0                    ? LETTER_NOTHING_AHEAD
                        : ahead > MOST_PARKED_LETTERS ? LETTER_KEY_FULL
                                                      : LETTER_FITS;
            added[entry->key] -= each->fit != LETTER_FITS;
            fit &= each->fit == LETTER_FITS;
        }
    }
    return fit;
}

static void record_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct record *record = job;
    if (is_unreachable(process, &record->job)) {
        return;
    }
    bool known = !letters_fit(world, record) ||
                 (database_commit(process, &record->progress, write_letters, record) &&
                  !chance(world, world->faults));
    struct row *row = database_row(world, record->progress.segment);
    if (record->release && row && row->epoch == record->progress.epoch) {
        row->owner = NULL;
    }
    error_format(&record->job.error, WEIR_IO, "fenced, or the commit's result is unknown");
    answer(process, &record->job, known ? OUTCOME_DONE : OUTCOME_FENCED);
}

static void screening_arrives(struct process *process, void *job)
{
    struct screening *screening = job;
    if (is_unreachable(process, &screening->job)) {
        return;
    }
    for (size_t i = 0; i < screening->count; i++) {
        const struct entry *entry = entry_of(process->world, screening->messages[i]);
        screening->behind[i] = letters_ahead(process->world, entry) > 0;
    }
    answer(process, &screening->job, OUTCOME_DONE);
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

static void send_survey(struct store *store, struct survey *survey)
{
    trace_call(process_of(store), "survey", (int64_t)survey->renewal_count, 0);
    send_in_turn(store, 0, survey_arrives, survey);
}

static void send_claim(struct store *store, struct claim *claim)
{
    struct process *process = process_of(store);
    trace_call(process, "claim", claim->range.id, claim->position.at);
    send_in_turn(store, process->world->claim_takes, claim_arrives, claim);
}

static void send_record(struct store *store, struct record *record)
{
    trace_call(process_of(store), "write", record->progress.to.at, record->release);
    for (size_t i = 0; i < record->letter_count; i++) {
        trace_message(process_of(store), record->letters[i].message, record->letters[i].follower);
    }
    send(store, record_arrives, record);
}

static void send_screening(struct store *store, struct screening *screening)
{
    for (size_t i = 0; i < screening->count; i++) {
        trace_message(process_of(store), screening->messages[i], 0);
    }
    send(store, screening_arrives, screening);
}

void database_attach(struct process *process)
{
    static const struct store_ops ops = {.survey = send_survey,
                                         .claim = send_claim,
                                         .record = send_record,
                                         .screen = send_screening};
    process->store = (struct store){.ops = &ops, .claims_expire = true};
}
