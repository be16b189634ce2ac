#include "runtime/letter_text.h"

#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "client/timestamp.h"
#include "io/clock.h"
#include "port/message_json.h"
#include "runtime/json_members.h"

#define LISTED_GROUPS 20

/* A time may stop after its day or its minute. */
static weir_status parse_since(const char *text, int64_t *since, weir_error *error)
{
    weir_duration ago;
    if (duration_parse(bytes_trim(bytes_of(text)), &ago, NULL) == WEIR_OK) {
        *since = clock_wall_millis() - ago / WEIR_MILLIS(1);
        return WEIR_OK;
    }
    static const char *const endings[] = {"", ":00", "T00:00:00"};
    for (size_t i = 0; i < COUNT_OF(endings) && *since == 0; i++) {
        char whole[80];
        snprintf(whole, sizeof whole, "%.60s%s", text, endings[i]);
        *since = timestamp_parse(whole);
    }
    if (*since != 0) {
        return WEIR_OK;
    }
    return error_set(error, WEIR_INVALID,
                     "since: \"%.60s\" must be a duration such as 2h, or a time such as "
                     "2030-01-31T09:00:00Z",
                     text);
}

weir_status letter_filter_parse(const weir_letter_filter *filter, struct letter_choice *choice,
                                weir_error *error)
{
    weir_letter_filter known = {0};
    if (filter && filter->size < offsetof(weir_letter_filter, error) + sizeof known.error) {
        return error_set(error, WEIR_INVALID,
                         "a weir_letter_filter needs its size: set it to sizeof");
    }
    if (filter) {
        memcpy(&known, filter, MIN(filter->size, sizeof known));
    }
    *choice = (struct letter_choice){.id = known.id, .key = known.key, .error = known.error};
    return known.since ? parse_since(known.since, &choice->since, error) : WEIR_OK;
}

void letter_write_json(struct buffer *out, const struct listed_letter *letter, bool waiting)
{
    const weir_message *message = &letter->message;
    buffer_add_text(out, "{\"id\":");
    json_write_string(out, message->id);
    json_write_member(out, "key", message->key);
    if (text_is_utf8(message->body)) {
        json_write_member(out, "body", message->body);
    } else {
        buffer_add_text(out, ",\"body_base64\":");
        json_write_base64(out, message->body);
    }
    buffer_add_text(out, ",\"attributes\":");
    attributes_write_json(out, &message->attributes, attribute_write_string);
    json_write_member(out, "error", letter->reason);
    buffer_format(out, ",\"attempts\":%u", message->attempt);
    write_time(out, "failed_at", letter->failed_at);
    if (letter->due_at != 0) {
        write_time(out, "due_at", letter->due_at);
    } else if (waiting) {
        buffer_add_text(out, ",\"due_at\":null");
    }
    buffer_add_char(out, '}');
}

/* Fills `largest` in order, the earliest first among equals, and returns how many it has. */
static size_t find_largest(const struct letter_groups *groups,
                           const struct letter_group *largest[LISTED_GROUPS + 1])
{
    size_t count = 0;
    for (const struct letter_group *group = groups->first; group; group = group->next) {
        size_t at = count;
        for (; at > 0 && largest[at - 1]->count < group->count; at--) {
            largest[at] = largest[at - 1];
        }
        largest[at] = group;
        count = MIN(count + 1, LISTED_GROUPS);
    }
    return count;
}

static void write_groups(struct buffer *out, const struct letter_groups *groups, bool of_keys)
{
    const struct letter_group *largest[LISTED_GROUPS + 1];
    size_t count = find_largest(groups, largest);
    int64_t now = clock_wall_millis();
    buffer_format(out, ",\"%s\":[", of_keys ? "keys" : "errors");
    for (size_t i = 0; i < count; i++) {
        const struct letter_group *group = largest[i];
        buffer_format(out, "%s{\"count\":%llu", i > 0 ? "," : "", (unsigned long long)group->count);
        if (of_keys) {
            buffer_format(out, ",\"parked\":%llu", (unsigned long long)group->parked);
            json_write_member(out, "key", group->entry.key);
        }
        json_write_member(out, "error", group->error.data ? group->error : bytes_of(""));
        buffer_format(out, ",\"oldest_age\":%lld,\"newest_age\":%lld}",
                      (long long)MAX(now - group->oldest, 0) / 1000,
                      (long long)MAX(now - group->newest, 0) / 1000);
    }
    buffer_format(out, "],\"more_%s\":%zu", of_keys ? "keys" : "errors", groups->map.count - count);
}

void tally_write_json(struct buffer *out, const struct letter_tally *tally)
{
    buffer_format(out, "{\"count\":%llu,\"parked\":%llu", (unsigned long long)tally->count,
                  (unsigned long long)tally->parked);
    write_groups(out, &tally->errors, false);
    write_groups(out, &tally->keys, true);
    buffer_add_char(out, '}');
}
