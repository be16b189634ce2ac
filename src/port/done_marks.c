#include "port/done_marks.h"

#define SECTION_FORMAT 1
#define MAX_NUMBER_SIZE 10

struct decoder {
    weir_bytes rest;
    bool damaged;
};

static void put_number(struct buffer *out, uint64_t number)
{
    char bytes[MAX_NUMBER_SIZE];
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) {
        bytes[size++] = (char)(number | 0x80);
    }
    bytes[size++] = (char)number;
    buffer_add(out, (weir_bytes){bytes, size});
}

static void put_signed(struct buffer *out, int64_t number)
{
    put_number(out, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
}

static uint64_t take_number(struct decoder *in)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && in->rest.size > 0; shift += 7) {
        uint8_t byte = (uint8_t)*in->rest.data++;
        in->rest.size--;
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return number;
        }
    }
    in->damaged = true;
    return 0;
}

static int64_t take_signed(struct decoder *in)
{
    uint64_t number = take_number(in);
    return (int64_t)(number & 1 ? ~(number >> 1) : number >> 1);
}

void mark_encode(struct buffer *out, int64_t *previous, const struct mark *mark)
{
    put_signed(out, (int64_t)((uint64_t)mark->first - (uint64_t)*previous));
    put_number(out, ((uint64_t)mark->last - (uint64_t)mark->first) << 2 | mark->kind);
    if (mark->kind == MARK_ATTEMPTS) {
        put_number(out, (uint64_t)mark->failures << 1 | mark->unproven);
        put_signed(out, mark->due);
        put_signed(out, mark->failing_since);
    } else if (mark->kind == MARK_MEMBER) {
        put_number(out, mark->digest);
    }
    *previous = mark->last;
}

static struct mark take_mark(struct decoder *in, int64_t previous)
{
    struct mark mark = {.first = (int64_t)((uint64_t)previous + (uint64_t)take_signed(in))};
    uint64_t length_and_kind = take_number(in);
    mark.last = (int64_t)((uint64_t)mark.first + (length_and_kind >> 2));
    mark.kind = (enum mark_kind)(length_and_kind & 3);
    if (mark.kind == MARK_ATTEMPTS) {
        uint64_t number = take_number(in);
        mark.failures = (uint32_t)(number >> 1);
        mark.unproven = number & 1;
        mark.due = take_signed(in);
        mark.failing_since = take_signed(in);
    } else if (mark.kind == MARK_MEMBER) {
        mark.digest = take_number(in);
    }
    if (mark.kind > MARK_MEMBER || mark.last < mark.first) {
        in->damaged = true;
    }
    return mark;
}

void done_section_encode(struct buffer *out, const struct done_section *section)
{
    put_number(out, SECTION_FORMAT);
    put_number(out, section->range.id);
    put_number(out, section->range.mask);
    put_signed(out, section->high);
    put_signed(out, section->anchor.at);
    put_number(out, section->anchor.digest);
    put_number(out, section->encoded_marks.size);
    buffer_add(out, section->encoded_marks);
}

static struct done_section take_section(struct decoder *in)
{
    struct done_section section = {0};
    bool known = take_number(in) == SECTION_FORMAT;
    section.range.id = (uint32_t)take_number(in);
    section.range.mask = (uint32_t)take_number(in);
    section.high = take_signed(in);
    section.anchor.at = take_signed(in);
    section.anchor.digest = take_number(in);
    uint64_t size = take_number(in);
    if (!known || size > in->rest.size) {
        in->damaged = true;
        return section;
    }
    section.encoded_marks = (weir_bytes){in->rest.data, size};
    in->rest = (weir_bytes){in->rest.data + size, in->rest.size - size};
    return section;
}

/* Counts the section's marks, and stores them if it has room for them. False if they are damaged.
 */
static bool read_marks(struct done_section *section)
{
    struct decoder in = {.rest = section->encoded_marks};
    int64_t previous = 0;
    for (section->count = 0; in.rest.size > 0; section->count++) {
        struct mark mark = take_mark(&in, previous);
        if (in.damaged || (section->count > 0 && mark.first < previous)) {
            return false;
        }
        if (section->marks) {
            section->marks[section->count] = mark;
        }
        previous = mark.last;
    }
    return true;
}

weir_status done_marks_decode(weir_bytes bytes, struct arena *arena, struct done_marks *marks)
{
    *marks = (struct done_marks){0};
    size_t count = 0;
    for (struct decoder in = {.rest = bytes}; in.rest.size > 0; count++) {
        struct done_section section = take_section(&in);
        if (in.damaged || !read_marks(&section)) {
            return WEIR_INVALID;
        }
    }
    if (count == 0) {
        return WEIR_OK;
    }
    struct done_section *sections = arena_take(arena, count * sizeof *sections);
    if (!sections) {
        return WEIR_NO_MEMORY;
    }
    struct decoder in = {.rest = bytes};
    for (struct done_section *section = sections; section < sections + count; section++) {
        *section = take_section(&in);
        read_marks(section);
        section->marks = arena_take(arena, (section->count + 1) * sizeof *section->marks);
        if (!section->marks) {
            return WEIR_NO_MEMORY;
        }
        read_marks(section);
    }
    *marks = (struct done_marks){.sections = sections, .count = count};
    return WEIR_OK;
}

/* The index of the first mark that does not end before `at`. */
static size_t first_reaching(const struct done_section *section, int64_t at)
{
    size_t low = 0;
    size_t high = section->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (section->marks[middle].last < at) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool is_finished_in(const struct done_section *section, const weir_message *message,
                           const struct mark **attempts)
{
    int64_t at = message->position.at;
    bool listed = false;
    for (size_t i = first_reaching(section, at); i < section->count; i++) {
        const struct mark *mark = &section->marks[i];
        if (mark->first > at) {
            break;
        }
        if (mark->kind == MARK_MEMBER && mark->digest == member_digest(message)) {
            return true;
        }
        if (mark->kind == MARK_ATTEMPTS && !*attempts) {
            *attempts = mark;
        }
        listed = true;
    }
    return !listed;
}

bool done_marks_find(const struct done_marks *marks, const weir_message *message, uint64_t key_hash,
                     const struct mark **attempts)
{
    *attempts = NULL;
    for (size_t i = 0; i < marks->count; i++) {
        const struct done_section *section = &marks->sections[i];
        if (message->position.at <= section->high && range_contains(section->range, key_hash) &&
            is_finished_in(section, message, attempts)) {
            return true;
        }
    }
    return false;
}

const struct done_section *done_marks_highest(const struct done_marks *marks)
{
    const struct done_section *highest = NULL;
    for (size_t i = 0; i < marks->count; i++) {
        if (!highest || marks->sections[i].high > highest->high) {
            highest = &marks->sections[i];
        }
    }
    return highest;
}

void done_marks_narrow(struct buffer *out, const struct done_marks *marks,
                       struct segment_range half)
{
    for (size_t i = 0; i < marks->count; i++) {
        struct done_section section = marks->sections[i];
        if (section.range.mask < half.mask && range_contains(section.range, half.id)) {
            section.range = half;
        }
        if (range_contains(half, section.range.id) && section.range.mask >= half.mask) {
            done_section_encode(out, &section);
        }
    }
}

uint64_t done_section_count_unfinished(const struct done_section *section, int64_t at)
{
    uint64_t count = 0;
    for (size_t i = 0; i < section->count; i++) {
        const struct mark *mark = &section->marks[i];
        if (mark->kind != MARK_MEMBER && mark->last > at) {
            count += (uint64_t)mark->last - (uint64_t)MAX(mark->first, at + 1) + 1;
        }
    }
    return count;
}

/* A line's id holds a hash of all the lines before it, so its digest vouches for them too. A
 * table's reader compares the digest with the hash of a row's body. */
uint64_t anchor_digest(const weir_message *message, enum source_shape shape)
{
    uint64_t seed = shape == SHAPE_HASHED ? 0 : bytes_hash(message->id, 0);
    return bytes_hash(message->body, seed);
}

/* The details of a row's position hold a hash of it, so a row that has changed comes again. */
uint64_t member_digest(const weir_message *message)
{
    weir_bytes details = {(const char *)message->position.detail, sizeof message->position.detail};
    return bytes_hash(details, message->ordinal);
}
