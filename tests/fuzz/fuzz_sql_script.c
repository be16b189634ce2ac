/* Each statement that comes out of a script is itself a script of just that statement. */
#include <stdlib.h>

#include "client/sql/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(struct arena *arena, const char *text, enum sql_flavour flavour)
{
    struct sql_script script;
    sql_script_parse(&script, arena, text, flavour, SQL_RESULT_PARAMETERS, NULL);
    if (sql_script_parse(&script, arena, text, flavour, SQL_NO_PARAMETERS, NULL) != WEIR_OK) {
        return;
    }
    for (size_t i = 0; i < script.count; i++) {
        /* The blank keeps a byte order mark from being taken for the text's own. */
        const char *alone = arena_format(arena, " %s", script.statements[i].text).data;
        struct sql_script again;
        if (sql_script_parse(&again, arena, alone, flavour, SQL_NO_PARAMETERS, NULL) != WEIR_OK ||
            again.count != 1 || strcmp(again.statements[0].text, alone + 1) != 0) {
            abort();
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    const char *text = arena_copy(&arena, (weir_bytes){(const char *)data, size}).data;
    check(&arena, text, FLAVOUR_SQLITE);
    check(&arena, text, FLAVOUR_POSTGRES);
    arena_free(&arena);
    return 0;
}
