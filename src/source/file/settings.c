#include "source/file/settings.h"

#include <errno.h>
#include <iconv.h>

#include "base/error.h"

/* clang-format off */
static const struct option options[] = {
    {{"format", READING, "auto|jsonl|lines|csv|json", "auto",
      "What a file holds: a JSON value on each line, lines of plain text, CSV with a header, or "
      "JSON that is an array or spans lines. `auto` tells all but `lines` from the file."},
     TYPE_CHOICE, ADAPTER_FIELD(struct file_settings, format)},
    {{"delimiter", READING, "CHARACTER|tab|space", "from the file",
      "What separates the cells of a CSV."},
     TYPE_TEXT, ADAPTER_FIELD(struct file_settings, delimiter), .by_source = true},
    {{"encoding", READING, "NAME", "UTF-8",
      "The encoding of a file that has no byte order mark, such as `windows-1252`; `iconv -l` "
      "lists the names."},
     TYPE_TEXT, ADAPTER_FIELD(struct file_settings, encoding), .by_source = true},
    {{"follow", READING, NULL, "false",
      "At the end of a file, wait for more, and follow it through rotation. In a folder, wait for "
      "more files."},
     TYPE_SWITCH, ADAPTER_FIELD(struct file_settings, follow), .harmless = true},
};
/* clang-format on */

const struct option_set file_option_set = {.items = options,
                                           .count = COUNT_OF(options),
                                           .size = sizeof(struct file_settings),
                                           .misplaced = "is for a file, and the source is not one"};

char file_settings_delimiter(const struct file_settings *settings)
{
    weir_bytes text = bytes_of(settings->delimiter);
    if (bytes_is_word(text, "tab") || bytes_is(text, "\\t")) {
        return '\t';
    }
    if (bytes_is_word(text, "space")) {
        return ' ';
    }
    bool usable =
        text.size == 1 && (unsigned char)*text.data < 0x80 && !strchr("\"\r\n", *text.data);
    return usable ? *text.data : '\0';
}

static weir_status check_encoding(const char *encoding, weir_error *error)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter != -1) {
        iconv_close(converter);
        return WEIR_OK;
    }
    if (errno != EINVAL) {
        return error_system(error, errno, "encoding: cannot load %s", encoding);
    }
    return error_set(error, WEIR_INVALID,
                     "encoding: \"%s\" is unknown: give a name that `iconv -l` lists, such as "
                     "windows-1252",
                     encoding);
}

weir_status file_settings_check(const struct file_settings *settings, weir_error *error)
{
    if (settings->delimiter && !file_settings_delimiter(settings)) {
        return error_set(error, WEIR_INVALID,
                         "delimiter: \"%s\" must be tab, space or one ASCII character other than a "
                         "quote",
                         settings->delimiter);
    }
    if (settings->delimiter && settings->format != FORMAT_AUTO && settings->format != FORMAT_CSV) {
        return error_set(error, WEIR_INVALID, "delimiter: is for CSV, and `format` is not csv");
    }
    return settings->encoding ? check_encoding(settings->encoding, error) : WEIR_OK;
}
