#include "config/document.h"

#include <stdarg.h>

#include "base/error.h"
#include "config/option.h"
#include "io/system.h"

#define MAX_FILE_SIZE MIB
#define MAX_DEPTH 16
#define MAX_NODES 50000
#define MAX_ANCHORS 1000
#define MAX_MERGES 32

static weir_status refuse(const char *path, yaml_mark_t mark, const char *why, weir_error *error)
{
    return error_set(error, WEIR_INVALID, "%s:%zu: %s", path, mark.line + 1, why);
}

static size_t line_at(weir_bytes text, size_t offset)
{
    size_t line = 0;
    for (size_t i = 0; i < MIN(offset, text.size); i++) {
        if (text.data[i] == '\n') {
            line++;
        }
    }
    return line;
}

/* What comes along when YAML is copied from a page, and what libyaml's words do not explain. */
static weir_status name_stray_text(const char *path, weir_bytes text, size_t last_line,
                                   weir_error *error)
{
    static const char no_break_space[] = "a no-break space: type a plain one in its place";
    static const struct {
        const char *text, *why;
    } strays[] = {
        {"```", "a Markdown fence: remove it"},
        {"\n\t", "indented with a tab: use spaces"},
        {"\n\xC2\xA0", no_break_space},
        {":\xC2\xA0", no_break_space},
    };
    for (size_t i = 0; i < COUNT_OF(strays); i++) {
        const char *found = memmem(text.data, text.size, strays[i].text, strlen(strays[i].text));
        size_t line = found ? line_at(text, (size_t)(found + 1 - text.data)) : 0;
        if (found && line <= last_line && line + 1 >= last_line) {
            return refuse(path, (yaml_mark_t){.line = line}, strays[i].why, error);
        }
    }
    return WEIR_OK;
}

static weir_status syntax_error(const yaml_parser_t *parser, const char *path, weir_bytes text,
                                weir_error *error)
{
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem) {
        return error_no_memory(error);
    }
    if (parser->error == YAML_READER_ERROR) {
        return error_set(error, WEIR_INVALID, "%s:%zu: %s: save the file as UTF-8 text", path,
                         line_at(text, parser->problem_offset) + 1, parser->problem);
    }
    if (name_stray_text(path, text, parser->problem_mark.line, error) != WEIR_OK) {
        return WEIR_INVALID;
    }
    return error_set(error, WEIR_INVALID,
                     "%s:%zu: not YAML at column %zu: %s. Check the indentation, and put quotes "
                     "round a value that holds \": \", or is a sign such as -",
                     path, parser->problem_mark.line + 1, parser->problem_mark.column + 1,
                     parser->problem);
}

struct tally {
    size_t depth, nodes, anchors, roots;
};

/* An empty document, as after a last "---", is no second one. */
static void tally_node(struct tally *tally, const yaml_char_t *anchor, bool empty)
{
    if (tally->depth == 0 && !empty) {
        tally->roots++;
    }
    if (anchor) {
        tally->anchors++;
    }
}

/* Counts an event, and says what is wrong with it, if anything. */
static const char *tally_event(struct tally *tally, const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        if (strlen((const char *)event->data.scalar.value) != event->data.scalar.length) {
            return "a value holds a NUL character: remove it";
        }
        tally_node(tally, event->data.scalar.anchor, event->data.scalar.length == 0);
        break;
    case YAML_SEQUENCE_START_EVENT:
        tally_node(tally, event->data.sequence_start.anchor, false);
        tally->depth++;
        break;
    case YAML_MAPPING_START_EVENT:
        tally_node(tally, event->data.mapping_start.anchor, false);
        tally->depth++;
        break;
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        tally->depth--;
        return NULL;
    default:
        break;
    }
    if (tally->roots > 1) {
        return "a second document starts here: put several consumers under \"consumers:\"";
    }
    if (tally->depth > MAX_DEPTH) {
        return "nested more than 16 deep: options need 4 levels at most";
    }
    if (++tally->nodes > MAX_NODES || tally->anchors > MAX_ANCHORS) {
        return "more than 50000 values or 1000 anchors: divide the file among several processes";
    }
    return NULL;
}

/* libyaml takes quadratic time over nesting and anchors, so they are counted before it loads. */
static weir_status check_bounds(yaml_parser_t *parser, const char *path, weir_bytes text,
                                weir_error *error)
{
    struct tally tally = {0};
    for (;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) {
            return syntax_error(parser, path, text, error);
        }
        const char *fault = tally_event(&tally, &event);
        yaml_mark_t mark = event.start_mark;
        bool ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        if (fault || ended) {
            return fault ? refuse(path, mark, fault, error) : WEIR_OK;
        }
    }
}

static bool parser_start(yaml_parser_t *parser, weir_bytes text)
{
    if (!yaml_parser_initialize(parser)) {
        return false;
    }
    yaml_parser_set_input_string(parser, (const unsigned char *)text.data, text.size);
    return true;
}

weir_status document_parse(struct document *document, const char *path, weir_bytes text,
                           weir_error *error)
{
    yaml_parser_t parser;
    if (!parser_start(&parser, text)) {
        return error_no_memory(error);
    }
    weir_status status = check_bounds(&parser, path, text, error);
    yaml_parser_delete(&parser);
    if (status != WEIR_OK) {
        return status;
    }
    if (!parser_start(&parser, text)) {
        return error_no_memory(error);
    }
    *document = (struct document){.path = path};
    if (yaml_parser_load(&parser, &document->tree)) {
        document->root = yaml_document_get_root_node(&document->tree);
    } else {
        status = syntax_error(&parser, path, text, error);
    }
    yaml_parser_delete(&parser);
    return status;
}

weir_status document_read(struct document *document, const char *path, weir_error *error)
{
    struct buffer text = {0};
    weir_status status = system_read_file(path, MAX_FILE_SIZE, &text, error);
    if (status == WEIR_OK) {
        status = document_parse(document, path, buffer_bytes(&text), error);
    } else if (status == WEIR_INVALID) {
        error_format(
            error, status,
            "%s is over 1MiB, too large for a file of options; a file of messages is a source",
            path);
    }
    buffer_free(&text);
    return status;
}

void document_free(struct document *document)
{
    yaml_document_delete(&document->tree);
}

weir_status document_error(const struct document *document, const yaml_node_t *node,
                           weir_error *error, const char *format, ...)
{
    char why[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    return refuse(document->path, node->start_mark, why, error);
}

const char *node_text(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

bool node_is_null(const yaml_node_t *node)
{
    weir_bytes text = bytes_of(node_text(node));
    return text.data && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (text.size == 0 || bytes_is(text, "~") || bytes_is_word(text, "null"));
}

yaml_node_t *document_item(struct document *document, const yaml_node_t *list, size_t index)
{
    if (list->type != YAML_SEQUENCE_NODE) {
        return NULL;
    }
    const yaml_node_item_t *items = list->data.sequence.items.start;
    size_t count = (size_t)(list->data.sequence.items.top - items);
    return index < count ? yaml_document_get_node(&document->tree, items[index]) : NULL;
}

/* The mappings that make up one, in the order in which they count. */
struct merges {
    yaml_node_t *nodes[1 + MAX_MERGES];
    size_t count;
};

/* Puts what "<<" names at `index`, so that a mapping's merges come before its neighbour's. */
static weir_status add_merges(struct document *document, const struct pair *pair,
                              struct merges *merges, size_t index, weir_error *error)
{
    bool listed = pair->value->type == YAML_SEQUENCE_NODE;
    yaml_node_t *node = listed ? document_item(document, pair->value, 0) : pair->value;
    for (size_t i = 1; node; node = document_item(document, pair->value, i++), index++) {
        if (merges->count == COUNT_OF(merges->nodes)) {
            return document_error(document, pair->key, error,
                                  "\"<<\" merges more than %d mappings, or one into itself",
                                  MAX_MERGES);
        }
        memmove(&merges->nodes[index + 1], &merges->nodes[index],
                (merges->count++ - index) * sizeof(yaml_node_t *));
        merges->nodes[index] = node;
    }
    return WEIR_OK;
}

/* Pairs from `own` on are written in the same mapping as this one. */
static weir_status add_pair(struct document *document, const struct pair *pair,
                            struct mapping *mapping, size_t own, weir_error *error)
{
    const struct option *option = option_find(pair->name);
    for (size_t i = 0; i < mapping->count; i++) {
        const struct pair *other = &mapping->pairs[i];
        bool same = option && option->type != TYPE_PROPERTY
                        ? option_names_match(bytes_of(pair->name), bytes_of(other->name))
                        : strcmp(pair->name, other->name) == 0;
        if (same && i >= own) {
            return document_error(
                document, pair->key, error, "%.*s: given on line %zu too: %s",
                option_name_size(pair->name), pair->name, other->key->start_mark.line + 1,
                option && (option->type == TYPE_HEADER || option->type == TYPE_LIST)
                    ? "make one list of them"
                    : "keep one");
        }
        if (same) {
            return WEIR_OK;
        }
    }
    if (mapping->count == MAX_KEYS) {
        return document_error(document, pair->key, error, "a mapping has %d keys at most",
                              MAX_KEYS);
    }
    mapping->pairs[mapping->count++] = *pair;
    return WEIR_OK;
}

static weir_status add_pairs(struct document *document, struct merges *merges, size_t index,
                             struct mapping *mapping, weir_error *error)
{
    const yaml_node_t *node = merges->nodes[index];
    size_t own = mapping->count;
    weir_status status = WEIR_OK;
    for (const yaml_node_pair_t *at = node->data.mapping.pairs.start;
         status == WEIR_OK && at < node->data.mapping.pairs.top; at++) {
        struct pair pair = {.key = yaml_document_get_node(&document->tree, at->key),
                            .value = yaml_document_get_node(&document->tree, at->value)};
        pair.name = node_text(pair.key);
        if (++document->pairs_read > MAX_NODES) {
            status = document_error(document, pair.key, error,
                                    "with its aliases the file has more than %d keys: shorten it",
                                    MAX_NODES);
        } else if (!pair.name || pair.key->data.scalar.length > 200) {
            status = document_error(document, pair.key, error,
                                    "a key must be a name of 200 bytes at most");
        } else if (strcmp(pair.name, "<<") == 0) {
            status = add_merges(document, &pair, merges, index + 1, error);
        } else {
            status = add_pair(document, &pair, mapping, own, error);
        }
    }
    return status;
}

weir_status document_mapping(struct document *document, yaml_node_t *node, const char *what,
                             struct mapping *mapping, weir_error *error)
{
    struct merges merges = {{node}, 1};
    weir_status status = WEIR_OK;
    mapping->count = 0;
    for (size_t i = 0; status == WEIR_OK && i < merges.count; i++) {
        if (merges.nodes[i]->type == YAML_MAPPING_NODE) {
            status = add_pairs(document, &merges, i, mapping, error);
        } else if (!node_is_null(merges.nodes[i])) {
            status = document_error(document, merges.nodes[i], error,
                                    "expected %s, each written \"name: value\" with a space after "
                                    "the colon",
                                    what);
        }
    }
    return status;
}
