/* Decompresses an input: gzip, zstd, xz or bzip2. */
#ifndef WEIR_SOURCE_FILE_UNPACK_H
#define WEIR_SOURCE_FILE_UNPACK_H

#include "source/file/input.h"
#include "source/file/signature.h"

/* Each means the name of its compression. */
extern const struct signature packings[];

struct unpacker;

/* It takes over `head`, which has all that was read of the input. NULL without memory. */
struct unpacker *unpacker_new(const char *packing, struct buffer *head);

/* Appends some more, or nothing. It fails as input_read does, or with `fault` set to the end of the
 * sentence "NAME ...". An input that is cut off or damaged never counts as `ended`. */
weir_status unpacker_read(struct unpacker *unpacker, struct input *input, weir_duration wait,
                          struct buffer *out, bool *ended, weir_error *fault);

/* How many of the input's bytes it has decompressed. */
uint64_t unpacker_used(const struct unpacker *unpacker);

/* Takes NULL. */
void unpacker_free(struct unpacker *unpacker);

#endif
