#include "client/sql/sql.h"

void sql_quote(struct buffer *out, weir_bytes name)
{
    buffer_add_char(out, '"');
    for (size_t i = 0; i < name.size; i++) {
        if (name.data[i] == '"') {
            buffer_add_char(out, '"');
        }
        buffer_add_char(out, name.data[i]);
    }
    buffer_add_char(out, '"');
}
