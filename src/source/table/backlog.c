/* A table's backlog. The first rows are counted, and the ids beyond them are taken to lie as close
 * together. Each segment is taken to have its share of any stretch of rows. */
#include <math.h>

#include "io/clock.h"
#include "source/table/reader.h"

static double span(int64_t from, int64_t to)
{
    return (double)((uint64_t)to - (uint64_t)from);
}

static double rows_after(const struct row_sample *sample, int64_t id)
{
    if (sample->count == 0 || id >= sample->top) {
        return 0;
    }
    double ids = id < sample->first ? span(sample->first, sample->top) + 1 : span(id, sample->top);
    return ids * (double)sample->count / (span(sample->first, sample->last) + 1);
}

weir_status reader_measure_backlog(struct table_reader *reader, struct backlog_query *query)
{
    int64_t done = backlog_lowest_done(query)->at;
    struct row_sample sample = {0};
    weir_status status = reader->ops->sample(reader, done, &sample, &query->job.error);
    if (status != WEIR_OK) {
        return status;
    }
    double rows = 0;
    for (size_t i = 0; i < query->segment_count; i++) {
        const struct segment_place *segment = &query->segments[i];
        rows += rows_after(&sample, segment->read) / (segment->range.mask + 1.0);
    }
    query->messages = rows > 0 ? MAX(llround(MIN(rows, 0x1p62)), 1) : 0;
    int64_t end = sample.count > 0 ? sample.top : done;
    int64_t seen_at = arrivals_note(&reader->arrivals, done, end, clock_wall_millis());
    query->oldest_sent_at = earliest_known(sample.inserted_at, seen_at);
    return WEIR_OK;
}
