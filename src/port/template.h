/* A template is text with placeholders, such as {{/user/id}} or {{column:note?}}. Compiling it
 * decides, for each placeholder, how a value is written there, so that no value can change the
 * shape of what it is put in. Neither a value nor a variable's value is read as a template. */
#ifndef WEIR_PORT_TEMPLATE_H
#define WEIR_PORT_TEMPLATE_H

#include "port/adapter_context.h"
#include "port/select.h"

enum template_syntax {
    SYNTAX_TEXT, /* values go in as they are, and the caller checks the result */
    SYNTAX_HEADER,
    SYNTAX_URL,
    SYNTAX_JSON,
    SYNTAX_JSON_LINES,
    SYNTAX_FORM,
    SYNTAX_XML
};

/* How a value is written. */
enum escape {
    ESCAPE_NONE,
    ESCAPE_HEADER,
    ESCAPE_PERCENT,
    ESCAPE_SEGMENT,   /* of a URL's path */
    ESCAPE_USER,      /* or password, in a URL */
    ESCAPE_HOST,      /* a part of one, or a port */
    ESCAPE_AUTHORITY, /* a whole host, perhaps with its port */
    ESCAPE_URL,       /* a whole one */
    ESCAPE_JSON_TEXT, /* inside quotes */
    ESCAPE_JSON_VALUE,
    ESCAPE_XML
};

struct placeholder {
    struct selector selector;
    enum escape escape;
    bool optional;
    weir_bytes then; /* the text that follows it */
};

/* All of it is in the arena that it was compiled in. */
struct template
{
    const char *option;
    weir_bytes start; /* the text before the first placeholder, with a NUL if there is none */
    struct placeholder *placeholders;
    size_t count;
    const char *warning; /* of something that only looks like a placeholder; or NULL */

    /* Of a URL. */
    bool host_varies;   /* its host or its port */
    bool domain_varies; /* so that a message can name anybody's host */
};

struct template_source {
    const char *option;
    weir_bytes text; /* in the option's own text, which is how `variables` knows its parts */
    const struct variables *variables; /* may be NULL */
    enum template_syntax syntax;
    bool strict; /* {{text}} is an error rather than a warning */
};

/* The syntax of a body of that media type. */
enum template_syntax template_syntax_of(weir_bytes content_type);

/* WEIR_INVALID with a cause that starts with the option's name, or WEIR_NO_MEMORY. */
weir_status template_compile(struct template *template, struct arena *arena,
                             struct template_source source, weir_error *error);
/* For JSON whose only placeholder is {{WORD}}, outside quotes: the text on either side of that. */
weir_status template_compile_wrapper(weir_bytes *before, weir_bytes *after, struct arena *arena,
                                     struct template_source source, const char *word,
                                     weir_error *error);

/* Adds what it names to `wanted`. A whole URL, or a password in one, is at least PART_SECRET. False
 * without memory. */
bool template_name_parts(const struct template *template, enum secrecy secrecy,
                         struct wanted_parts *wanted, struct arena *arena);
/* Logs its warning, if it has one. */
void template_warn(const struct template *template, const struct logger *logger);

/* Appends the text for the view's message. WEIR_INVALID, with a cause that quotes no value, means
 * that the message must be rejected; or WEIR_NO_MEMORY. */
weir_status template_render(const struct template *template, struct message_view *view,
                            struct buffer *out, weir_error *error);

#endif
