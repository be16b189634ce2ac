#include "source/file/sniff.h"

#include "base/json.h"
#include "base/text.h"

#define IS_ARRAY "is a JSON array, not JSON Lines: convert it with jq -c '.[]'"
#define IS_PRETTY "is JSON spread over several lines, not JSON Lines: convert it with jq -c ."
#define IS_CSV                                                                                     \
    "looks like CSV, not JSON Lines: convert it, or set `format` to lines to take each row as "    \
    "text"
#define IS_TEXT "is not JSON Lines: if each line is a message as it stands, set `format` to lines"
#define IS_UTF16 "is UTF-16, not UTF-8: convert it with iconv -f UTF-16 -t UTF-8"
#define HAS_BARE_CR "ends its lines with CR alone: convert it with tr '\\r' '\\n'"
#define IS_PACKED(kind, tool) "is compressed with " kind ": unpack it, or pipe it in through " tool

/* What the lines of a head are. Blank ones do not count. */
struct census {
    weir_bytes first, second;
    bool first_is_json;
    size_t lines;
    size_t records; /* objects and arrays that are not part of the first line's value */
    size_t scalars;
};

static bool starts_with(weir_bytes bytes, const char *prefix)
{
    return bytes_is((weir_bytes){bytes.data, MIN(bytes.size, strlen(prefix))}, prefix);
}

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

static const char *encoding_fault(weir_bytes head)
{
    static const struct {
        const char *magic, *fault;
    } signs[] = {
        {"\x1F\x8B", IS_PACKED("gzip", "zcat")},
        {"\x28\xB5\x2F\xFD", IS_PACKED("zstd", "zstdcat")},
        {"\xFD\x37zXZ", IS_PACKED("xz", "xzcat")},
        {"BZh91AY", IS_PACKED("bzip2", "bzcat")},
        {"PK\x03\x04", IS_PACKED("zip", "unzip -p")},
        {"\xFF\xFE", IS_UTF16},
        {"\xFE\xFF", IS_UTF16},
    };
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (starts_with(head, signs[i].magic)) {
            return signs[i].fault;
        }
    }
    const char *c = head.data;
    /* With no byte order mark, ASCII in UTF-16 has a NUL as every other byte. */
    if (head.size >= 4 && !c[0] != !c[1] && !c[0] == !c[2] && !c[1] == !c[3]) {
        return IS_UTF16;
    }
    return NULL;
}

static bool has_bare_cr(weir_bytes head)
{
    head = bytes_trim(head);
    return !memchr(head.data, '\n', head.size) && memchr(head.data, '\r', head.size);
}

static bool opens_a_value(weir_bytes line)
{
    return is_one_of(line.data[0], "[{") && is_one_of(line.data[line.size - 1], "[{,");
}

static void count_line(struct census *census, weir_bytes raw, bool is_json)
{
    weir_bytes line = bytes_trim(raw);
    if (++census->lines == 1) {
        census->first = line;
        census->first_is_json = is_json;
    } else if (census->lines == 2) {
        census->second = line;
    }
    bool inside_first = line.data != raw.data && opens_a_value(census->first); /* it is indented */
    if (is_json && !inside_first) {
        if (is_one_of(line.data[0], "[{")) {
            census->records++;
        } else {
            census->scalars++;
        }
    }
}

/* Two records settle the matter, so it stops there. */
static bool take_census(weir_bytes rest, bool whole, struct census *census)
{
    struct json_parser parser = {0};
    weir_status status = WEIR_OK;
    while (rest.data && census->records < 2 && status != WEIR_NO_MEMORY) {
        weir_bytes line = text_without_bom(bytes_cut(&rest, '\n'));
        if ((rest.data || whole) && bytes_trim(line).size > 0) {
            json *root;
            status = json_parse_strictly(&parser, bytes_trim(line), &root, NULL);
            count_line(census, line, status == WEIR_OK);
        }
    }
    json_parser_free(&parser);
    return status != WEIR_NO_MEMORY;
}

static bool both_have(const struct census *census, char c)
{
    return memchr(census->first.data, c, census->first.size) &&
           memchr(census->second.data, c, census->second.size);
}

static const char *format_fault(const struct census *census)
{
    if (census->first_is_json || census->lines < 2 || census->records >= 2) {
        return NULL;
    }
    bool open = opens_a_value(census->first);
    if (open && census->first.data[0] == '[') {
        return IS_ARRAY;
    }
    if (census->records > 0 || (!open && census->scalars * 2 >= census->lines)) {
        return NULL;
    }
    if (census->first.data[0] == '{') {
        return open ? IS_PRETTY : IS_TEXT;
    }
    bool columns = both_have(census, ',') || both_have(census, ';') || both_have(census, '\t');
    return columns ? IS_CSV : IS_TEXT;
}

bool sniff_head(weir_bytes head, bool whole, enum format format, struct sniff *sniff)
{
    bool full = head.size >= SNIFF_SIZE;
    whole = whole && !full;
    head.size = MIN(head.size, SNIFF_SIZE);
    *sniff = (struct sniff){encoding_fault(head), true};
    if (!sniff->fault && (whole || full) && has_bare_cr(head)) {
        sniff->fault = HAS_BARE_CR;
    }
    if (sniff->fault || format == FORMAT_LINES) {
        sniff->sure = sniff->fault || whole || full || memchr(head.data, '\n', head.size);
        return true;
    }
    struct census census = {0};
    if (!take_census(head, whole, &census)) {
        return false;
    }
    bool bracket = starts_with(bytes_trim(text_without_bom(head)), "[");
    bool alone = whole ? census.lines == 1 && census.first_is_json : full && census.lines == 0;
    sniff->fault = bracket && alone ? IS_ARRAY : format_fault(&census);
    sniff->sure = whole || full || census.records >= 2 || (census.first_is_json && !bracket);
    return true;
}
