#include "client/aws/canonical.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"

struct field {
    weir_bytes name, value;
};

static void add_field(struct buffer *array, struct field field)
{
    buffer_add(array, (weir_bytes){(const char *)&field, sizeof field});
}

static size_t count_fields(const struct buffer *array)
{
    return array->size / sizeof(struct field);
}

static struct field field_at(const struct buffer *array, size_t index)
{
    struct field field;
    memcpy(&field, array->data + index * sizeof field, sizeof field);
    return field;
}

static void sort_fields(struct buffer *array, int (*compare)(const void *, const void *))
{
    if (count_fields(array) > 1) {
        qsort(array->data, count_fields(array), sizeof(struct field), compare);
    }
}

bool aws_is_s3(const char *service)
{
    return strcmp(service, "s3") == 0;
}

static bool is_visible(unsigned char c)
{
    return c > ' ' && c <= '~';
}

static void encode_afresh(struct buffer *out, weir_bytes text, bool plus_is_space)
{
    while (text.size > 0) {
        bool space = plus_is_space && text.data[0] == '+';
        char c = (char)text_take_percent_encoded(&text);
        text_percent_encode(out, (weir_bytes){space ? " " : &c, 1}, text_is_unreserved);
    }
}

static void spell_path(struct buffer *out, weir_bytes path, const char *service)
{
    if (!aws_is_s3(service)) {
        text_percent_encode(out, path, is_visible);
        return;
    }
    while (path.data) {
        encode_afresh(out, bytes_cut(&path, '/'), false);
        buffer_add_text(out, path.data ? "/" : "");
    }
}

void aws_spell_url(struct buffer *out, const char *url, const char *service)
{
    const char *host = strchr(url, '/');
    host += strspn(host, "/");
    weir_bytes rest = bytes_of(host + strcspn(host, "/?#"));
    buffer_add(out, (weir_bytes){url, (size_t)(rest.data - url)});
    weir_bytes query = bytes_cut(&rest, '#');
    spell_path(out, bytes_cut(&query, '?'), service);
    for (const char *separator = "?"; query.data;) {
        weir_bytes value = bytes_cut(&query, '&');
        if (value.size == 0) {
            continue;
        }
        buffer_add_text(out, separator);
        separator = "&";
        encode_afresh(out, bytes_cut(&value, '='), true);
        if (value.data) {
            buffer_add_char(out, '=');
            encode_afresh(out, value, true);
        }
    }
}

/* Elsewhere than in S3, a path loses its empty segments and is encoded a second time. */
void aws_write_path(struct buffer *out, const char *path, const char *service)
{
    if (aws_is_s3(service)) {
        buffer_add_text(out, path);
        return;
    }
    for (weir_bytes rest = bytes_of(path); rest.data;) {
        weir_bytes segment = bytes_cut(&rest, '/');
        if (segment.size > 0 || !rest.data) {
            buffer_add_char(out, '/');
            text_percent_encode(out, segment, text_is_unreserved);
        }
    }
}

static int compare_bytes(weir_bytes a, weir_bytes b)
{
    size_t common = MIN(a.size, b.size);
    int order = common > 0 ? memcmp(a.data, b.data, common) : 0;
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_parameters(const void *first, const void *second)
{
    const struct field *a = first;
    const struct field *b = second;
    int order = compare_bytes(a->name, b->name);
    return order != 0 ? order : compare_bytes(a->value, b->value);
}

void aws_write_query(struct buffer *out, const char *query, struct buffer *scratch)
{
    buffer_clear(scratch);
    for (weir_bytes rest = bytes_of(query); rest.size > 0;) {
        struct field parameter = {.value = bytes_cut(&rest, '&')};
        parameter.name = bytes_cut(&parameter.value, '=');
        add_field(scratch, parameter);
    }
    out->failed |= scratch->failed;
    sort_fields(scratch, compare_parameters);
    for (size_t i = 0; i < count_fields(scratch); i++) {
        buffer_add_text(out, i > 0 ? "&" : "");
        buffer_add(out, field_at(scratch, i).name);
        buffer_add_char(out, '=');
        buffer_add(out, field_at(scratch, i).value);
    }
}

static int compare_headers(const void *first, const void *second)
{
    weir_bytes a = ((const struct field *)first)->name;
    weir_bytes b = ((const struct field *)second)->name;
    int order = strncasecmp(a.data, b.data, MIN(a.size, b.size));
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

/* Those that AWS demands. A proxy may change the others. */
bool aws_pick_headers(struct buffer *picked, const struct http_request *request)
{
    buffer_clear(picked);
    struct field header;
    for (size_t at = 0; http_next_header(request, &at, &header.name, &header.value);) {
        if (after_prefix(header.name.data, "x-amz-") || bytes_is_word(header.name, "host") ||
            bytes_is_word(header.name, "content-type")) {
            add_field(picked, header);
        }
    }
    sort_fields(picked, compare_headers);
    return !picked->failed;
}

static void add_in_lower_case(struct buffer *out, weir_bytes name)
{
    char *copy = buffer_reserve(out, name.size);
    for (size_t i = 0; copy && i < name.size; i++) {
        char c = name.data[i];
        copy[i] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    if (copy) {
        buffer_advance(out, name.size);
    }
}

/* Each run of blanks becomes one space. The value is followed by a NUL. */
static void add_words(struct buffer *out, const char *value)
{
    for (value += strspn(value, " \t"); *value;) {
        size_t size = strcspn(value, " \t");
        buffer_add(out, (weir_bytes){value, size});
        value += size + strspn(value + size, " \t");
        buffer_add_text(out, *value ? " " : "");
    }
}

void aws_write_headers(struct buffer *out, const struct buffer *picked)
{
    for (size_t i = 0; i < count_fields(picked); i++) {
        add_in_lower_case(out, field_at(picked, i).name);
        buffer_add_char(out, ':');
        add_words(out, field_at(picked, i).value.data);
        buffer_add_char(out, '\n');
    }
}

void aws_write_header_names(struct buffer *out, const struct buffer *picked)
{
    for (size_t i = 0; i < count_fields(picked); i++) {
        buffer_add_text(out, i > 0 ? ";" : "");
        add_in_lower_case(out, field_at(picked, i).name);
    }
}
