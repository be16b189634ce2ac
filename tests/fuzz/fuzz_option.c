/* Sets NAME=VALUE as the C API does, and as the variable WEIR_NAME. What is accepted can be read
 * back, and what is refused is not set. */
#include <stdlib.h>
#include <unistd.h>

#include "base/arena.h"
#include "config/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    const char *text = arena_copy(&arena, (weir_bytes){(const char *)data, size}).data;
    weir_bytes value = bytes_of(text);
    const char *name = arena_copy(&arena, bytes_cut(&value, '=')).data;
    weir_config *config = weir_config_new();
    weir_error error;
    bool accepted = weir_config_set(config, name, value.data, &error) == WEIR_OK;
    if ((accepted && value.data) != (weir_config_get(config, name, 0) != NULL)) {
        abort();
    }

    char **before = environ;
    environ = (char *[]){(char *)arena_format(&arena, "WEIR_%s", text).data, NULL};
    weir_config_read_environment(config, &error);
    environ = before;

    weir_config_free(config);
    arena_free(&arena);
    return 0;
}
