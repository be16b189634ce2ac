#include "likeness.h"

#include <string.h>

static bool ends_with(const char *text, size_t size, const char *end)
{
    return size >= strlen(end) && strcmp(text + size - strlen(end), end) == 0;
}

struct likeness likeness_of(const char *line)
{
    struct likeness likeness = {0};
    char *text = likeness.text;
    size_t size = 0;
    while (*line && !strchr("{[<", *line)) { /* a reply's own JSON or HTML starts there */
        const char *quote_end = *line == '"' ? strchr(line + 1, '"') : NULL;
        size_t word = quote_end ? (size_t)(quote_end + 1 - line) : strcspn(line, " ");
        bool is_status = ends_with(text, size, "HTTP ") || ends_with(text, size, "status ");
        bool varies = quote_end || (strcspn(line, "0123456789") < word && !is_status);
        size_t kept = varies ? 0 : word;
        if (size + kept + 1 >= sizeof likeness.text) {
            break;
        }
        memcpy(text + size, line, kept);
        size += kept;
        text[size++] = ' ';
        line += word + strspn(line + word, " ");
    }
    return likeness;
}

bool is_only_record(const char *line)
{
    return strstr(line, " is rejected: ") || strstr(line, " is dropped: ");
}
