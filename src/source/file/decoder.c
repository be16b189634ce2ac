#include "source/file/decoder.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"
#include "io/clock.h"

/* How long a slow pipe gets to show enough of a CSV for its header to be found. */
#define MAX_SAMPLING_TIME WEIR_SECONDS(1)

static const struct signature byte_order_marks[] = {
    SIGNATURE("\xEF\xBB\xBF", "UTF-8"),  SIGNATURE("\xFF\xFE\0\0", "UTF-32"),
    SIGNATURE("\0\0\xFE\xFF", "UTF-32"), SIGNATURE("\xFF\xFE", "UTF-16"),
    SIGNATURE("\xFE\xFF", "UTF-16"),     {{0}, NULL}};

static bool is_converted(enum format format)
{
    return format == FORMAT_CSV || format == FORMAT_JSON;
}

/* Gives what was held back while a stage looked at the input's first bytes. */
static weir_status release(struct decoder *decoder, struct buffer *held, struct buffer *out)
{
    buffer_add(out, buffer_bytes(held));
    buffer_free(held);
    decoder->drained = false;
    return WEIR_OK;
}

static weir_status read_unpacked(struct decoder *decoder, struct input *input, weir_duration wait,
                                 struct buffer *out)
{
    if (decoder->unpacker) {
        return unpacker_read(decoder->unpacker, input, wait, out, &decoder->drained,
                             &decoder->fault);
    }
    bool known = decoder->knows_packing || decoder->options.growing;
    weir_status status = input_read(input, wait, known ? out : &decoder->head);
    decoder->drained = input->drained;
    const char *packing;
    if (known || status != WEIR_OK ||
        !signature_find(packings, buffer_bytes(&decoder->head), input->drained, &packing)) {
        return status;
    }
    decoder->knows_packing = true;
    if (!packing) {
        return release(decoder, &decoder->head, out);
    }
    decoder->drained = false;
    decoder->unpacker = unpacker_new(packing, &decoder->head);
    return decoder->unpacker ? WEIR_OK : error_no_memory(&decoder->fault);
}

static weir_status choose_encoding(struct decoder *decoder, const char *marked)
{
    const char *encoding = marked ? marked : decoder->options.encoding;
    decoder->knows_encoding = true;
    if (!encoding || bytes_is_word(bytes_of(encoding), "UTF-8")) {
        return WEIR_OK;
    }
    decoder->iconv = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder->iconv == -1) {
        error_system(&decoder->fault, errno, "cannot be converted from %s", encoding);
        return WEIR_INVALID;
    }
    decoder->encoding = encoding;
    return WEIR_OK;
}

static weir_status transcode(struct decoder *decoder, struct buffer *out)
{
    char *from = decoder->encoded.data;
    size_t left = decoder->encoded.size;
    int code = E2BIG;
    for (char *room; left > 0 && code == E2BIG && (room = buffer_reserve(out, READ_SIZE));) {
        size_t unused = READ_SIZE;
        code = iconv(decoder->iconv, &from, &left, &room, &unused) == SIZE_MAX ? errno : 0;
        buffer_advance(out, READ_SIZE - unused);
        decoder->drained = decoder->drained && unused == READ_SIZE;
    }
    decoder->transcoded += decoder->encoded.size - left;
    buffer_consume(&decoder->encoded, decoder->encoded.size - left);
    if (code == EILSEQ) {
        return error_set(&decoder->fault, WEIR_INVALID,
                         "is not %s after %" PRIu64
                         " bytes: it is damaged, or `encoding` must name another",
                         decoder->encoding, decoder->transcoded);
    }
    if (left > 0 && decoder->drained && !decoder->options.growing) {
        return error_set(&decoder->fault, WEIR_INVALID,
                         "is cut off: it ends in the middle of a character of %s",
                         decoder->encoding);
    }
    return WEIR_OK;
}

static weir_status read_text(struct decoder *decoder, struct input *input, weir_duration wait,
                             struct buffer *out)
{
    if (decoder->knows_encoding && !decoder->encoding) {
        return read_unpacked(decoder, input, wait, out);
    }
    weir_status status = read_unpacked(decoder, input, wait, &decoder->encoded);
    if (decoder->encoded.failed) {
        return error_no_memory(&decoder->fault);
    }
    if (status == WEIR_OK && !decoder->knows_encoding) {
        const char *marked;
        if (!signature_find(byte_order_marks, buffer_bytes(&decoder->encoded), decoder->drained,
                            &marked)) {
            return WEIR_OK;
        }
        status = choose_encoding(decoder, marked);
    }
    if (status != WEIR_OK) {
        return status;
    }
    return decoder->encoding ? transcode(decoder, out) : release(decoder, &decoder->encoded, out);
}

/* Whether more of the text is unlikely to come soon. */
static bool has_paused(struct decoder *decoder, const struct input *input)
{
    if (!input->piped || decoder->text.size == 0) {
        return decoder->drained;
    }
    if (decoder->first_text_at == 0) {
        decoder->first_text_at = clock_now();
    }
    return clock_now() - decoder->first_text_at >= MAX_SAMPLING_TIME;
}

/* Converts what text there is. */
static weir_status convert(struct decoder *decoder, const struct input *input, struct buffer *out)
{
    size_t before = out->size;
    struct conversion step = {.text = buffer_bytes(&decoder->text),
                              .last = decoder->ended,
                              .paused = has_paused(decoder, input),
                              .out = out,
                              .full = before + READ_SIZE,
                              .fault = &decoder->fault};
    weir_status status = decoder->options.format == FORMAT_CSV
                             ? csv_rows_convert(&decoder->csv, &decoder->options.csv, &step)
                             : json_values_convert(&decoder->json, &step);
    size_t taken = decoder->text.size - step.text.size;
    buffer_consume(&decoder->text, taken);
    decoder->converted += taken;
    decoder->behind = out->size >= step.full;
    decoder->drained = decoder->drained && out->size == before;
    return status;
}

static weir_status read_records(struct decoder *decoder, struct input *input, weir_duration wait,
                                struct buffer *out)
{
    const struct decoder_options *options = &decoder->options;
    size_t before = decoder->text.size;
    weir_status status = WEIR_OK;
    decoder->drained = decoder->ended;
    if (!decoder->behind && (!decoder->ended || options->growing)) {
        status = read_text(decoder, input, wait, &decoder->text);
    }
    if (decoder->text.failed) {
        return error_no_memory(&decoder->fault);
    }
    if (status != WEIR_OK && status != WEIR_TIMEOUT) {
        return status;
    }
    if (decoder->ended && decoder->text.size > before) {
        return WEIR_CLOSED; /* the last record was not whole after all */
    }
    if (status == WEIR_OK && decoder->drained && (!options->growing || decoder->concluded)) {
        decoder->ended = true;
    }
    weir_status converted = convert(decoder, input, out);
    return converted == WEIR_OK ? status : converted;
}

weir_status decoder_read(struct decoder *decoder, struct input *input, weir_duration wait,
                         struct buffer *out)
{
    size_t before = out->size;
    weir_status status = WEIR_OK;
    if (decoder->fault.status == WEIR_OK) {
        status = is_converted(decoder->options.format) ? read_records(decoder, input, wait, out)
                                                       : read_text(decoder, input, wait, out);
    }
    if (out->failed) {
        error_no_memory(&decoder->fault);
    }
    if (decoder->fault.status == WEIR_OK) {
        return status == WEIR_TIMEOUT && out->size > before ? WEIR_OK : status;
    }
    decoder->drained = false;
    if (out->size > before && !out->failed) {
        return WEIR_OK;
    }
    errno = EBADMSG;
    return WEIR_INVALID;
}

bool decoder_convert(struct decoder *decoder, enum format format, struct buffer *given)
{
    decoder->options.format = format;
    if (!is_converted(format)) {
        return false;
    }
    buffer_free(&decoder->text);
    decoder->text = *given;
    *given = (struct buffer){0};
    decoder->behind = true;
    return true;
}

bool decoder_conclude(struct decoder *decoder)
{
    decoder->concluded = true;
    return is_converted(decoder->options.format) && !decoder->ended;
}

bool decoder_is_plain(const struct decoder *decoder)
{
    return !decoder->unpacker && !decoder->encoding && !is_converted(decoder->options.format);
}

double decoder_used(const struct decoder *decoder, const struct input *input)
{
    uint64_t used = decoder->unpacker ? unpacker_used(decoder->unpacker) : input->offset;
    if (decoder->text.size == 0) {
        return (double)used;
    }
    return (double)used * (double)decoder->converted /
           (double)(decoder->converted + decoder->text.size);
}

void decoder_restart(struct decoder *decoder)
{
    unpacker_free(decoder->unpacker);
    if (decoder->encoding) {
        iconv_close(decoder->iconv);
    }
    csv_rows_free(&decoder->csv);
    buffer_free(&decoder->head);
    buffer_free(&decoder->encoded);
    buffer_free(&decoder->text);
    *decoder = (struct decoder){.options = decoder->options};
}
