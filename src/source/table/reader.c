/* What the readers of both databases share: how a row becomes a message, and what they say. */
#include "source/table/reader.h"

#include <assert.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/units.h"
#include "port/select.h"

uint64_t reader_body_hash(const struct table_reader *reader, const struct row *row)
{
    if (row->defect || row->size > reader->options->max_body) {
        return 0;
    }
    return bytes_hash(row->size ? row->body : bytes_of(""), 0);
}

struct position reader_start(int64_t lowest)
{
    int64_t before = lowest > INT64_MIN ? lowest - 1 : INT64_MIN;
    return (struct position){.at = MIN(before, 0)};
}

struct position reader_position(const struct table_reader *reader, int64_t id, uint64_t body_hash)
{
    return (struct position){.at = id,
                             .detail = {[DETAIL_LINEAGE] = reader->lineage,
                                        [DETAIL_BODY_HASH] = body_hash,
                                        [DETAIL_INSTANCE] = reader->instance}};
}

/* A small max-message-size is meant for bodies, and not for keys. */
uint64_t reader_max_value(const struct table_options *options)
{
    return MAX(options->max_body, MIB);
}

/* `list` has room for `room` once it has any. False without memory. */
static bool append(struct attributes *list, size_t room, struct attribute attribute,
                   struct arena *arena)
{
    if (!list->items && !(list->items = arena_take(arena, room * sizeof attribute))) {
        return false;
    }
    list->items[list->count++] = attribute;
    return true;
}

static bool add_cells(const struct table_options *options, const struct row *row,
                      struct arena *arena, weir_message *message, size_t *bytes)
{
    size_t count = row->selected ? options->selected_count : 0;
    for (size_t i = 0; i < count; i++) {
        const struct selected *selected = &options->selected[i];
        const struct cell *cell = &row->selected[i];
        struct attribute attribute = {.name = bytes_of(selected->attribute),
                                      .value = cell->value.data ? arena_copy(arena, cell->value)
                                                                : bytes_of(""),
                                      .type = bytes_of(""),
                                      .binary = cell->binary};
        *bytes += attribute.value.size;
        if (!attribute.value.data || (selected->is_attribute && cell->value.data &&
                                      !append(&message->attributes, count, attribute, arena))) {
            return false;
        }
        if (!cell->value.data || cell->json) {
            attribute.type = bytes_of(cell->value.data ? COLUMN_JSON : COLUMN_NULL);
        }
        if (selected->is_in_template && !append(&message->columns, count, attribute, arena)) {
            return false;
        }
    }
    return true;
}

bool row_to_message(const struct table_options *options, const struct row *row, struct arena *arena,
                    weir_message *message, size_t *bytes)
{
    message->key = message->body = bytes_of("");
    message->tombstone = !row->body.data && row->size == 0;
    message->is_row = row->is_whole;
    message->defect = row->defect;
    if (row->size > options->max_body) {
        weir_bytes defect =
            arena_format(arena, "its value of %s is larger than max-message-size, %s",
                         size_text(row->size).text, size_text(options->max_body).text);
        message->defect = defect.data;
        if (!defect.data) {
            return false;
        }
    } else if (row->size > 0) {
        message->body = arena_copy(arena, row->body);
    }
    *bytes += message->body.size;
    return message->body.data && add_cells(options, row, arena, message, bytes);
}

bool reader_add(const struct table_reader *reader, const struct row *row, struct fetch *fetch,
                size_t *bytes)
{
    struct arena *arena = &fetch->batch.arena;
    const weir_message *previous = fetch->batch.last;
    assert(row->id > fetch->after.at && (!previous || row->id >= previous->position.at));
    weir_message *message = message_batch_add(&fetch->batch);
    if (!message) {
        return false;
    }
    message->id = arena_format(arena, "%" PRId64, row->id);
    message->position = reader_position(reader, row->id, reader_body_hash(reader, row));
    if (previous && previous->position.at == row->id) {
        message->ordinal = previous->ordinal + 1;
    }
    return message->id.data && row_to_message(reader->options, row, arena, message, bytes);
}

weir_status reader_ids_reused(const struct table_reader *reader, int64_t at, const char *evidence,
                              weir_error *error)
{
    return error_set(error, WEIR_INVALID,
                     "table %s was read up to id %" PRId64 ", but %s. Rows that reuse an id would "
                     "be skipped: choose where to go on with weir reset --to",
                     table_settings(reader->options->settings)->table, at, evidence);
}

void reader_warn_of_reuse(struct table_reader *reader, int64_t at, const char *evidence)
{
    const struct settings *settings = reader->options->settings;
    if (!reader->warned) {
        log_warning(&settings->logger,
                    "table %s was read up to id %" PRId64 ", but %s. If its ids were reused, rows "
                    "are being skipped: choose where to go on with weir reset --to",
                    table_settings(settings)->table, at, evidence);
    }
    reader->warned = true;
}

void reader_select_trace_column(struct table_options *options, enum trace_field field)
{
    const struct trace_name *name = &trace_names[field];
    for (size_t i = 0; i < options->named_count; i++) {
        const struct selected *named = &options->selected[i];
        if (named->is_attribute && strcmp(named->attribute, name->header) == 0) {
            return;
        }
    }
    options->selected[options->selected_count++] =
        (struct selected){.option = "table",
                          .attribute = name->header,
                          .column = {name->column, name->column},
                          .is_attribute = true};
}

weir_status reader_no_column(const struct table_options *options, const char *option,
                             const struct name *column, weir_error *error)
{
    return error_set(error, WEIR_NOT_FOUND,
                     "table %s has no column \"%s\": name one of its columns in %s",
                     table_settings(options->settings)->table, column->typed, option);
}
