/* Any file of options either loads, into configs that can be copied, or is refused by name. */
#include <stdlib.h>

#include "config/config.h"
#include "config/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    weir_config *configs[8];
    size_t count = 0;
    weir_error error;
    struct document document;
    weir_bytes text = {size > 0 ? (const char *)data : "", size};
    weir_status status = document_parse(&document, "weir.yaml", text, &error);
    if (status == WEIR_OK) {
        status = config_load_document(configs, COUNT_OF(configs), &count, &document, &error);
        document_free(&document);
    }
    if (status != WEIR_OK && !after_prefix(error.message, "weir.yaml:")) {
        abort();
    }
    for (size_t i = 0; i < count; i++) {
        weir_config *copy;
        if (config_copy(&copy, configs[i], NULL) != WEIR_OK) {
            abort();
        }
        weir_config_free(copy);
        weir_config_free(configs[i]);
    }
    return 0;
}
