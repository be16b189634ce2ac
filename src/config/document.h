/* A YAML file as a tree of bounded size, with the place of each node. */
#ifndef WEIR_CONFIG_DOCUMENT_H
#define WEIR_CONFIG_DOCUMENT_H

#include <yaml.h>

#include "base/bytes.h"

#define MAX_KEYS 256 /* in a mapping, with those that it merges */

struct document {
    const char *path;
    yaml_document_t tree;
    yaml_node_t *root; /* NULL if the file has nothing but comments */
    size_t pairs_read; /* those of an alias count each time */
};

/* After a success the document must be freed. */
weir_status document_read(struct document *document, const char *path, weir_error *error);
weir_status document_parse(struct document *document, const char *path, weir_bytes text,
                           weir_error *error);
void document_free(struct document *document);

/* WEIR_INVALID, with the node's file and line before the message. */
weir_status document_error(const struct document *document, const yaml_node_t *node,
                           weir_error *error, const char *format, ...) PRINTF_LIKE(4, 5);

struct mapping {
    struct pair {
        const char *name;
        yaml_node_t *key, *value;
    } pairs[MAX_KEYS];
    size_t count;
};

/* A mapping's own pairs, then those that it merges with "<<" and does not override. A null is an
 * empty mapping. `what` names its contents, should it be none. */
weir_status document_mapping(struct document *document, yaml_node_t *node, const char *what,
                             struct mapping *mapping, weir_error *error);

/* An item of a list. NULL past the last, or if it is no list. */
yaml_node_t *document_item(struct document *document, const yaml_node_t *list, size_t index);

/* NULL unless it is a scalar. */
const char *node_text(const yaml_node_t *node);
bool node_is_null(const yaml_node_t *node);

#endif
