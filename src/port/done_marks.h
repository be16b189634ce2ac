/* Done marks: what is finished beyond a segment's position, and the attempts of what is not.
 *
 * They are kept as bytes, which are a row of sections. A section says that every message of its
 * range up to `high` is finished, except those that it lists. A message is finished if any section
 * says so. So two segments' marks are merged by joining their bytes.
 *
 * The bytes are part of the stored format. Numbers are LEB128, and signed ones are zigzagged first.
 *
 *   section: 1, id, mask, high, anchor.at, anchor.digest, the size of its marks, its marks
 *   mark:    first - the last `at` of the mark before; (last - first) * 4 + kind; and by kind,
 *            MARK_ATTEMPTS: failures * 2 + unproven, due, failing_since
 *            MARK_MEMBER:   digest */
#ifndef WEIR_PORT_DONE_MARKS_H
#define WEIR_PORT_DONE_MARKS_H

#include "base/buffer.h"
#include "port/store.h"

/* The last message that was read, by which a later run can tell that the log is still the same. */
struct anchor {
    int64_t at;
    uint64_t digest;
};

enum mark_kind {
    MARK_UNFINISHED, /* all from `first` to `last` */
    MARK_ATTEMPTS,   /* unfinished, and it has been tried */
    MARK_MEMBER      /* finished, though others at its position are not */
};

struct mark {
    enum mark_kind kind;
    int64_t first, last; /* the same, unless it is MARK_UNFINISHED */
    uint32_t failures;
    bool unproven;              /* nothing has succeeded since it first failed */
    int64_t due, failing_since; /* milliseconds since 1970, or 0 */
    uint64_t digest;            /* of a member */
};

struct done_section {
    struct segment_range range;
    int64_t high;
    struct anchor anchor;
    struct mark *marks; /* in order of position */
    size_t count;
    weir_bytes encoded_marks;
};

struct done_marks {
    struct done_section *sections;
    size_t count;
};

/* The result points into the bytes and the arena. WEIR_INVALID leaves it empty: the marks are
 * damaged or of a later format, and ignoring them only repeats work. */
weir_status done_marks_decode(weir_bytes bytes, struct arena *arena, struct done_marks *marks);
/* Whether the message is finished. If not, *attempts is its MARK_ATTEMPTS, or NULL. */
bool done_marks_find(const struct done_marks *marks, const weir_message *message, uint64_t key_hash,
                     const struct mark **attempts);
/* The section that reaches furthest, or NULL. */
const struct done_section *done_marks_highest(const struct done_marks *marks);

/* About how many messages after position `at` the section lists as unfinished. */
uint64_t done_section_count_unfinished(const struct done_section *section, int64_t at);

/* Appends one mark of a section. *previous starts as 0, and marks must come in order. */
void mark_encode(struct buffer *out, int64_t *previous, const struct mark *mark);
/* Appends a section, of whose marks it reads only `encoded_marks`. */
void done_section_encode(struct buffer *out, const struct done_section *section);
/* For a split: appends what the marks say of one half. */
void done_marks_narrow(struct buffer *out, const struct done_marks *marks,
                       struct segment_range half);

uint64_t anchor_digest(const weir_message *message, enum source_shape shape);
uint64_t member_digest(const weir_message *message);

#endif
