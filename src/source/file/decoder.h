/* Makes lines of UTF-8 of an input, in three stages, each only if it is needed: it decompresses,
 * changes the encoding, and converts CSV or JSON to JSON Lines. So all that comes after it, from
 * ids to resuming, is the same for every kind of file. */
#ifndef WEIR_SOURCE_FILE_DECODER_H
#define WEIR_SOURCE_FILE_DECODER_H

#include <iconv.h>

#include "source/file/csv_rows.h"
#include "source/file/json_values.h"
#include "source/file/settings.h"
#include "source/file/unpack.h"

struct decoder_options {
    enum format format;   /* only CSV and JSON are converted */
    const char *encoding; /* of text with no byte order mark; NULL for UTF-8 */
    bool growing;         /* its end is not final. It is not decompressed either */
    struct csv_options csv;
};

/* Zero it, and set its options. */
struct decoder {
    struct decoder_options options;

    bool drained;     /* the last read met the end, and had nothing more to give */
    weir_error fault; /* ends the sentence "NAME ...", once the input has proved unreadable */

    bool knows_packing;
    struct buffer head; /* until then */
    struct unpacker *unpacker;

    bool knows_encoding;
    const char *encoding; /* NULL if the text needs no change */
    iconv_t iconv;
    struct buffer encoded;
    uint64_t transcoded;

    struct buffer text; /* not yet converted */
    uint64_t converted;
    weir_time first_text_at;
    bool behind;    /* the last conversion stopped before the end of `text` */
    bool concluded; /* a growing input will grow no more */
    bool ended;     /* the conversion has been told that nothing follows */
    struct csv_rows csv;
    struct json_values json;
};

/* Appends what one read leads to, which may be nothing. It fails as input_read does, or with
 * WEIR_INVALID, EBADMSG in errno and `fault` set. What came before a fault is given first. */
weir_status decoder_read(struct decoder *decoder, struct input *input, weir_duration wait,
                         struct buffer *out);

/* Sets the format. If that needs converting, it takes back `given`, which must be all that it has
 * given, and returns true. */
bool decoder_convert(struct decoder *decoder, enum format format, struct buffer *given);
/* Says that a growing input has reached its end. True if it should be read once more. */
bool decoder_conclude(struct decoder *decoder);

/* Whether it gives the input's own bytes, as far as it has seen. */
bool decoder_is_plain(const struct decoder *decoder);
/* About how many of the input's bytes have gone into what it has given. */
double decoder_used(const struct decoder *decoder, const struct input *input);

/* Frees what it holds, and is ready for the start of an input. */
void decoder_restart(struct decoder *decoder);

#endif
