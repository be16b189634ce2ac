#include "progress.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "figures.h"
#include "log.h"

/* What holds it back changes many times a second, so it is judged over a few samples. */
#define HOLD_SAMPLES 4
/* A shorter run is all starting and stopping. */
#define SHORTEST_JUDGED_RUN WEIR_MILLIS(100)

void meter_sample(struct meter *meter, const struct consumer *consumer)
{
    meter->samples[meter->taken++ % METER_SAMPLES] = consumer_stats(consumer);
}

static const weir_stats *sample_before(const struct meter *meter, size_t age)
{
    return &meter->samples[(meter->taken - 1 - MIN(age, meter->taken - 1)) % METER_SAMPLES];
}

/* The cause that took the most time between two samples. */
static weir_hold main_hold(const weir_stats *from, const weir_stats *to)
{
    weir_hold longest = to->hold;
    for (weir_hold hold = 0; weir_hold_name(hold); hold++) {
        if (to->held_back[hold] - from->held_back[hold] >
            to->held_back[longest] - from->held_back[longest]) {
            longest = hold;
        }
    }
    return longest;
}

static void add_counts(struct line *line, const weir_stats *stats)
{
    line_add(line, "%" PRIu64 " acked", stats->acked);
    if (stats->rejected > 0) {
        line_add(line, ", %" PRIu64 " rejected", stats->rejected);
    }
    if (stats->waiting > 0) {
        line_add(line, ", %" PRIu64 " waiting", stats->waiting);
    }
}

static void add_hold(struct line *line, const weir_stats *stats, weir_hold hold)
{
    line_add(line, "%s", weir_hold_advice(hold));
    if (hold == stats->hold && stats->hold_detail[0]) {
        line_add(line, " (");
        line_add_printable(line, stats->hold_detail);
        line_add(line, ")");
    }
}

static void add_bar(struct line *line, double part, size_t cells)
{
    for (size_t i = 0; i < cells; i++) {
        line_add(line, "%s%c%s", i == 0 ? "[" : "",
                 (double)(i + 1) <= part * (double)cells ? '#' : '.', i + 1 == cells ? "] " : "");
    }
    line_add(line, "%.0f%%  ", floor(part * 100));
}

void meter_describe(const struct meter *meter, size_t cells, bool ended, struct line *line)
{
    const weir_stats *now = sample_before(meter, 0);
    const weir_stats *then = sample_before(meter, METER_SAMPLES - 1);
    double span = in_seconds(now->elapsed - then->elapsed);
    double total = (double)now->input_total;
    double done = fmin((double)now->input_done, total);
    if (total > 0) {
        add_bar(line, done / total, cells);
    }
    add_counts(line, now);
    if (ended) {
        line_add(line, "  ended");
        return;
    }
    if (span > 0) {
        line_add(line, "  ");
        line_add_rate(line, (double)(now->acked - then->acked) / span);
    }
    /* Until the total is known, neither is the place from which a run resumes. */
    if (total > 0 && then->input_total > 0 && done > (double)then->input_done) {
        line_add(line, "  ");
        line_add_duration(line, ceil((total - done) * span / (done - (double)then->input_done)));
        line_add(line, " left");
    }
    line_add(line, "  ");
    add_hold(line, now, main_hold(sample_before(meter, HOLD_SAMPLES), now));
}

static void add_other_counts(struct line *line, const weir_stats *stats)
{
    const struct {
        uint64_t count;
        const char *words;
    } others[] = {
        {stats->skipped, "skipped"},
        {stats->retried, stats->retried == 1 ? "failed attempt" : "failed attempts"},
        {stats->busy, "met busy or down"},
        {stats->returned, "handed back"},
        {stats->lost_leases, "lost their lease"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (others[i].count > 0) {
            line_add(line, ", %" PRIu64 " %s", others[i].count, others[i].words);
        }
    }
}

void log_waiting(const struct consumer *consumer)
{
    uint64_t count = consumer_stats(consumer).waiting;
    if (count > 0) {
        log_say(WEIR_LOG_INFO, consumer->label,
                "%" PRIu64 " %s in the store, and the next run takes %s; see weir waiting list",
                count, count == 1 ? "message waits" : "messages wait", count == 1 ? "it" : "them");
    }
}

void log_summary(const struct consumer *consumer)
{
    weir_stats stats = consumer_stats(consumer);
    weir_hold hold = main_hold(&(weir_stats){0}, &stats);
    double seconds = in_seconds(stats.elapsed);
    struct line line = {0};
    add_counts(&line, &stats);
    add_other_counts(&line, &stats);
    line_add(&line, " in ");
    line_add_duration(&line, seconds);
    if (seconds > 0) {
        line_add(&line, " (");
        line_add_rate(&line, (double)stats.acked / seconds);
        line_add(&line, ")");
    }
    if (stats.elapsed >= SHORTEST_JUDGED_RUN) {
        line_add(&line,
                 "; held back %.0f%% by %s: ", 100 * in_seconds(stats.held_back[hold]) / seconds,
                 weir_hold_name(hold));
        add_hold(&line, &stats, hold);
    }
    json_object *facts = json_object_new_object();
    figures_put_totals(facts, &stats);
    record_put_count(facts, "waiting", stats.waiting);
    log_result(consumer->label, line.text, facts);
}
