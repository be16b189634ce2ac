/* Any file can be sniffed and cut into lines, and every place in it can be found again. */
/* runs: 8000 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "source/file/place.h"
#include "source/file/sniff.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sniff sniff;
    if (!sniff_head((weir_bytes){(const char *)data, size}, true, (struct sniff_hints){0},
                    &sniff) ||
        !sniff.sure) {
        abort();
    }
    struct lines lines = {.input.fd = memfd_create("lines", MFD_CLOEXEC), .max_line_size = 8};
    if (write(lines.input.fd, data, size) != (ssize_t)size) {
        abort();
    }
    struct position place = place_first(&lines, 7);
    uint64_t count;
    bool read = place_walk(&lines, size % 5 + 1, false, &place, &count);
    if (!read && lines.decoder.fault.status != WEIR_INVALID) {
        abort();
    }
    enum likeness likeness;
    struct position found;
    lines.max_line_size = MIB;
    if (read && place.detail[PLACE_LINE] > 0 &&
        (!place_find(&lines, &place, true, &likeness, &found) || likeness != LIKE_SAME ||
         found.at != place.at - 1)) {
        abort();
    }
    lines_free(&lines);
    close(lines.input.fd);
    return 0;
}
