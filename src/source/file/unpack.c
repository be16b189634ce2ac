/* libarchive does all but gzip. It does not check gzip's checksums, and takes a member whose header
 * is cut off for the end of the file, so that one is left to zlib. */
#include "source/file/unpack.h"

#include <archive.h>
#include <errno.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/error.h"

#define GZIP_ONLY (16 + MAX_WBITS)
/* libarchive cannot be told to come back later. So it is called only when a pipe has given this
 * much, which is more than the largest block of any of its formats. */
#define PIPE_LOOKAHEAD MIB

static const char gzip[] = "gzip";

const struct signature packings[] = {SIGNATURE("\x1F\x8B", gzip),
                                     SIGNATURE("\x28\xB5\x2F\xFD", "zstd"),
                                     SIGNATURE("P*M\x18", "zstd"), /* as pzstd writes it */
                                     SIGNATURE("\xFD\x37zXZ", "xz"),
                                     SIGNATURE("BZh?1AY", "bzip2"),
                                     SIGNATURE("BZh?\x17rE8", "bzip2"), /* an empty one */
                                     {{0}, NULL}};

struct unpacker {
    const char *packing;
    struct buffer packed; /* read, and not yet passed on */
    uint64_t used;
    bool ended;

    z_stream zlib;
    bool in_member;

    struct archive *archive; /* NULL until it is first needed */
    struct input *input;
    struct buffer lent; /* to libarchive, until it asks for more */
    int read_error;     /* the errno with which it was refused more */
};

struct unpacker *unpacker_new(const char *packing, struct buffer *head)
{
    struct unpacker *self = calloc(1, sizeof *self);
    if (!self || (packing == gzip && inflateInit2(&self->zlib, GZIP_ONLY) != Z_OK)) {
        free(self);
        return NULL;
    }
    self->packing = packing;
    self->packed = *head;
    *head = (struct buffer){0};
    return self;
}

static weir_status refuse(const struct unpacker *self, const char *cause, weir_error *fault)
{
    return error_set(fault, WEIR_INVALID, "is cut off or damaged (%s: %s): get the whole file",
                     self->packing, cause ? cause : "it cannot be decompressed");
}

/* Files that were joined are a row of members. Zeros may pad the last. */
static weir_status inflate_some(struct unpacker *self, struct buffer *out, weir_error *fault)
{
    z_stream *zlib = &self->zlib;
    zlib->next_in = (Bytef *)self->packed.data;
    zlib->avail_in = (uInt)self->packed.size;
    zlib->next_out = (Bytef *)buffer_reserve(out, READ_SIZE);
    zlib->avail_out = zlib->next_out ? READ_SIZE : 0;
    int result = zlib->next_out ? Z_OK : Z_MEM_ERROR;
    while (result == Z_OK && zlib->avail_in > 0 && zlib->avail_out > 0) {
        if (!self->in_member && *zlib->next_in == 0) {
            zlib->next_in++;
            zlib->avail_in--;
            continue;
        }
        result = inflate(zlib, Z_NO_FLUSH);
        self->in_member = result != Z_STREAM_END;
        if (!self->in_member) {
            result = inflateReset(zlib);
        }
    }
    if (result == Z_MEM_ERROR) {
        return error_no_memory(fault);
    }
    buffer_advance(out, READ_SIZE - zlib->avail_out);
    self->used += self->packed.size - zlib->avail_in;
    buffer_consume(&self->packed, self->packed.size - zlib->avail_in);
    return result == Z_OK ? WEIR_OK : refuse(self, zlib->msg, fault);
}

static weir_status read_gzip(struct unpacker *self, struct input *input, weir_duration wait,
                             struct buffer *out, weir_error *fault)
{
    weir_status status = self->packed.size == 0 ? input_read(input, wait, &self->packed) : WEIR_OK;
    if (status != WEIR_OK) {
        return status;
    }
    if (self->packed.size > 0) {
        return inflate_some(self, out, fault);
    }
    self->ended = !self->in_member;
    return self->ended ? WEIR_OK : refuse(self, "it ends too soon", fault);
}

static la_ssize_t lend(struct archive *archive, void *user, const void **data)
{
    (void)archive;
    struct unpacker *self = user;
    while (self->packed.size == 0 && !self->input->drained) {
        weir_status status = input_read(self->input, WEIR_MILLIS(100), &self->packed);
        if (status != WEIR_OK && status != WEIR_TIMEOUT) {
            self->read_error = status == WEIR_CLOSED ? ESTALE : errno;
            return ARCHIVE_FATAL;
        }
    }
    size_t size = MIN(self->packed.size, READ_SIZE);
    buffer_clear(&self->lent);
    buffer_add(&self->lent, (weir_bytes){self->packed.data, size});
    buffer_consume(&self->packed, size);
    self->read_error = self->lent.failed ? ENOMEM : 0;
    *data = self->lent.data;
    return self->lent.failed ? ARCHIVE_FATAL : (la_ssize_t)size;
}

/* A filter that is not built in would run a program, so only ARCHIVE_OK will do. */
static bool open_archive(struct unpacker *self)
{
    struct archive *archive = self->archive;
    int (*support)(struct archive *) = archive_read_support_filter_bzip2;
    if (strcmp(self->packing, "zstd") == 0) {
        support = archive_read_support_filter_zstd;
    } else if (strcmp(self->packing, "xz") == 0) {
        support = archive_read_support_filter_xz;
    }
    if (support(archive) != ARCHIVE_OK || archive_read_support_format_raw(archive) != ARCHIVE_OK ||
        archive_read_support_format_empty(archive) != ARCHIVE_OK ||
        archive_read_open(archive, self, NULL, lend, NULL) != ARCHIVE_OK) {
        return false;
    }
    struct archive_entry *entry;
    int result = archive_read_next_header(archive, &entry);
    self->ended = result == ARCHIVE_EOF;
    return (result == ARCHIVE_OK || self->ended) &&
           archive_filter_code(archive, 0) != ARCHIVE_FILTER_NONE;
}

static weir_status explain_archive(const struct unpacker *self, weir_error *fault)
{
    if (self->read_error != 0) {
        return error_system(fault, self->read_error, "cannot be read");
    }
    if (archive_errno(self->archive) == ENOMEM) {
        return error_no_memory(fault);
    }
    return refuse(self, archive_error_string(self->archive), fault);
}

static weir_status read_archive(struct unpacker *self, struct input *input, weir_duration wait,
                                struct buffer *out, weir_error *fault)
{
    if (input->piped && !input->drained && self->packed.size < PIPE_LOOKAHEAD) {
        return input_read(input, wait, &self->packed);
    }
    self->input = input;
    if (!self->archive) {
        self->archive = archive_read_new();
        if (!self->archive) {
            return error_no_memory(fault);
        }
        return open_archive(self) ? WEIR_OK : explain_archive(self, fault);
    }
    const void *block;
    size_t size;
    la_int64_t offset;
    int result = archive_read_data_block(self->archive, &block, &size, &offset);
    self->used = (uint64_t)archive_filter_bytes(self->archive, -1);
    if (result == ARCHIVE_OK) {
        buffer_add(out, (weir_bytes){block, size});
        return WEIR_OK;
    }
    if (result != ARCHIVE_EOF || self->read_error != 0) {
        return explain_archive(self, fault);
    }
    /* bzip2's filter stops without a word at what it does not know. */
    self->ended = input->drained && self->used == input->offset;
    return self->ended ? WEIR_OK : refuse(self, "something else follows its end", fault);
}

weir_status unpacker_read(struct unpacker *self, struct input *input, weir_duration wait,
                          struct buffer *out, bool *ended, weir_error *fault)
{
    weir_status status = WEIR_OK;
    if (!self->ended) {
        status = self->packing == gzip ? read_gzip(self, input, wait, out, fault)
                                       : read_archive(self, input, wait, out, fault);
    }
    *ended = self->ended && status == WEIR_OK;
    return status;
}

uint64_t unpacker_used(const struct unpacker *self)
{
    return self->used;
}

void unpacker_free(struct unpacker *self)
{
    if (!self) {
        return;
    }
    if (self->packing == gzip) {
        inflateEnd(&self->zlib);
    }
    archive_read_free(self->archive);
    buffer_free(&self->packed);
    buffer_free(&self->lent);
    free(self);
}
