/* Whatever is accepted as a table's name means the same once it is quoted. */
#include <stdlib.h>

#include "client/sql/sql.h"
#include "source/table/names.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct buffer quoted = {0};
    const char *text = arena_copy(&arena, (weir_bytes){(const char *)data, size}).data;
    struct table_name table;
    struct name name;
    name_parse(&arena, "id-column", text, &name, NULL);
    if (table_name_parse(&arena, text, &table, NULL) == WEIR_OK) {
        sql_quote(&quoted, bytes_of(table.table.typed));
        if (name_parse(&arena, "table", quoted.data, &name, NULL) != WEIR_OK ||
            strcmp(name.folded, table.table.typed) != 0) {
            abort();
        }
    }
    buffer_free(&quoted);
    arena_free(&arena);
    return 0;
}
