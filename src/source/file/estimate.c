#include "source/file/estimate.h"

#include <math.h>

#include "source/file/listing.h"
#include "source/file/place.h"

struct estimate estimate_file(const struct file_reader *reader)
{
    const struct lines *lines = &reader->lines;
    struct estimate left = {.at = reader->cursor.at};
    for (weir_bytes rest = lines_pending(lines); rest.size > 0;) {
        weir_bytes line = bytes_cut(&rest, '\n');
        if (rest.data || !reader->follow) {
            left.lines++;
            left.messages += bytes_trim(line).size > 0 ? 1 : 0;
        }
    }
    double seen = left.lines + (double)reader->lines_passed;
    left.density = seen > 0 ? (left.messages + (double)reader->messages_given) / seen : 1;

    uint64_t size = file_facts_of(lines->input.fd).size;
    for (size_t i = 0; i < reader->successors.count; i++) {
        size += file_facts_of(reader->successors.fds[i]).size;
    }
    double made = (double)lines_made(lines);
    double unread = (double)lines_expected_size(lines, size) - made;
    if (unread > 0 && made > 0) {
        double more = unread / made * (left.lines + (double)reader->cursor.detail[PLACE_LINE]);
        left.lines += more;
        left.messages += more * left.density;
    }
    return left;
}

int64_t estimate_messages_after(struct estimate estimate, int64_t at)
{
    if (at >= estimate_end(estimate)) {
        return 0;
    }
    double between = (double)(estimate.at - at);
    double messages = between >= 0 ? estimate.messages + between * estimate.density
                                   : estimate.messages * (1 + between / estimate.lines);
    return llround(messages);
}
