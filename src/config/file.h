/* The consumers of a YAML file. */
#ifndef WEIR_CONFIG_FILE_H
#define WEIR_CONFIG_FILE_H

#include <weir/config.h>

#include "config/document.h"

/* weir_config_load, for a file that has been parsed. */
weir_status config_load_document(weir_config **configs, size_t capacity, size_t *count,
                                 struct document *document, weir_error *error);

#endif
