#include "client/sql/script.h"

#include "base/error.h"
#include "base/text.h"

enum token_kind { TOKEN_END, TOKEN_BLANK, TOKEN_WORD, TOKEN_PARAMETER, TOKEN_OPEN, TOKEN_OTHER };

struct token {
    enum token_kind kind; /* TOKEN_OPEN is a quote or a comment that never closes */
    weir_bytes text;
};

struct sql_scanner {
    const char *next;
    bool postgres;
    enum sql_parameters parameters;
    int brackets; /* in which PostgreSQL's colon may be an array's slice */
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (unsigned char)c >= 0x80;
}

/* Each of these returns what follows the thing that starts at `at`, or NULL if it has no end. */

static const char *after_word(const char *at)
{
    while (is_letter(*at) || is_digit(*at) || *at == '$') {
        at++;
    }
    return at;
}

static const char *after_quoted(const char *at, char quote, bool backslashes)
{
    for (at++; *at; at++) {
        if ((backslashes && *at == '\\' && at[1]) || (*at == quote && at[1] == quote)) {
            at++;
        } else if (*at == quote) {
            return at + 1;
        }
    }
    return NULL;
}

static const char *after_comment(const char *at, bool nests)
{
    size_t depth = 1;
    for (at += 2; *at; at++) {
        if (nests && at[0] == '/' && at[1] == '*') {
            depth++;
            at++;
        } else if (at[0] == '*' && at[1] == '/') {
            at++;
            if (--depth == 0) {
                return at + 1;
            }
        }
    }
    return NULL;
}

static const char *after_dollar_quoted(const char *at)
{
    size_t tag = 1;
    while (is_letter(at[tag]) || is_digit(at[tag])) {
        tag++;
    }
    if (at[tag++] != '$') {
        return at + 1;
    }
    const char *end = strchr(at + tag, '$');
    while (end && strncmp(end, at, tag) != 0) {
        end = strchr(end + 1, '$');
    }
    return end ? end + tag : NULL;
}

static const char *after_symbol(const char *at, bool postgres)
{
    if (*at == '\'' || *at == '"' || (*at == '`' && !postgres)) {
        return after_quoted(at, *at, false);
    }
    if (*at == '[' && !postgres) {
        return after_quoted(at, ']', false);
    }
    if (*at == '$' && postgres) {
        return after_dollar_quoted(at);
    }
    return at + (at[0] == ':' && at[1] == ':' ? 2 : 1);
}

static bool starts_parameter(const char *at, bool postgres)
{
    if (postgres) {
        return (*at == ':' && is_letter(at[1])) || (*at == '$' && is_digit(at[1]));
    }
    return *at == '?' || (strchr(":@$#", *at) && after_word(at + 1) > at + 1);
}

static int depth_change(weir_bytes token, const char *opening, const char *closing)
{
    if (bytes_is(token, opening)) {
        return 1;
    }
    return bytes_is(token, closing) ? -1 : 0;
}

static struct token scan(struct sql_scanner *scanner)
{
    const char *at = scanner->next;
    const char *end;
    enum token_kind kind = TOKEN_OTHER;
    if (!*at) {
        return (struct token){TOKEN_END, {at, 0}};
    }
    if (strchr(" \t\r\n\f", *at)) {
        kind = TOKEN_BLANK;
        end = at + 1;
    } else if (at[0] == '-' && at[1] == '-') {
        kind = TOKEN_BLANK;
        end = at + strcspn(at, scanner->postgres ? "\r\n" : "\n");
    } else if (at[0] == '/' && at[1] == '*') {
        kind = TOKEN_BLANK;
        end = after_comment(at, scanner->postgres);
    } else if (scanner->postgres && (*at == 'e' || *at == 'E') && at[1] == '\'') {
        end = after_quoted(at + 1, '\'', true);
    } else if (is_letter(*at)) {
        kind = TOKEN_WORD;
        end = after_word(at);
    } else if (starts_parameter(at, scanner->postgres)) {
        kind = TOKEN_PARAMETER;
        end = after_word(at + 1);
    } else {
        if (scanner->postgres) {
            scanner->brackets += depth_change((weir_bytes){at, 1}, "[", "]");
        }
        end = after_symbol(at, scanner->postgres);
    }
    if (!end) {
        return (struct token){TOKEN_OPEN, bytes_of(at)};
    }
    scanner->next = end;
    return (struct token){kind, {at, (size_t)(end - at)}};
}

static bool controls_transactions(weir_bytes word)
{
    static const char *const words[] = {"begin", "start",     "commit",  "end",    "rollback",
                                        "abort", "savepoint", "release", "prepare"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (bytes_is_word(word, words[i])) {
            return true;
        }
    }
    return false;
}

/* Enough of a statement's shape to tell which semicolon ends it. */
struct nesting {
    int parentheses;
    bool creates;
    bool routine; /* it creates a trigger, a function or a procedure... */
    bool in_body; /* ...and is between its BEGIN and its "; END" */
    bool after_semicolon;
};

static bool ends_statement(struct nesting *nesting, weir_bytes token)
{
    bool semicolon = bytes_is(token, ";");
    nesting->parentheses += depth_change(token, "(", ")");
    if (bytes_is_word(token, "trigger") || bytes_is_word(token, "function") ||
        bytes_is_word(token, "procedure")) {
        nesting->routine = nesting->creates;
    } else if (bytes_is_word(token, "begin") && nesting->parentheses == 0) {
        nesting->in_body = nesting->routine;
    } else if (bytes_is_word(token, "end") && nesting->after_semicolon) {
        nesting->in_body = false;
    }
    nesting->after_semicolon = semicolon;
    return semicolon && !nesting->in_body && nesting->parentheses <= 0;
}

/* PARAMETER_COUNT if it names none. */
static enum sql_parameter find_parameter(const struct sql_scanner *scanner, weir_bytes name)
{
    static const char *const names[PARAMETER_COUNT] = {
        ":id",     ":key",         ":body",       ":key_bytes",      ":body_bytes",
        ":result", ":traceparent", ":tracestate", ":x_amzn_trace_id"};
    enum sql_parameter parameter = 0;
    while (parameter < PARAMETER_COUNT && !bytes_is_word(name, names[parameter])) {
        parameter++;
    }
    bool exists = parameter != PARAMETER_RESULT || scanner->parameters == SQL_RESULT_PARAMETERS;
    return exists ? parameter : PARAMETER_COUNT;
}

/* Whether `name`, which follows the text `before` in square brackets, is the end of an array's
 * slice. Bytes cannot be a subscript, so data[1:key_bytes] names a column. */
static bool ends_slice(const struct sql_scanner *scanner, weir_bytes before, weir_bytes name)
{
    enum sql_parameter parameter = find_parameter(scanner, name);
    if (!sql_parameter_is_bytes(parameter)) {
        return parameter == PARAMETER_COUNT && *name.data == ':';
    }
    before = bytes_trim(before);
    char last = before.data[before.size - 1];
    return last != '(' && last != ',';
}

static weir_status add_parameter(const struct sql_scanner *scanner, weir_bytes name,
                                 struct buffer *out, struct sql_statement *statement,
                                 weir_error *error)
{
    if (out->failed) {
        return error_no_memory(error);
    }
    if (scanner->brackets > 0 && ends_slice(scanner, buffer_bytes(out), name)) {
        buffer_add(out, name);
        return WEIR_OK;
    }
    enum sql_parameter parameter = find_parameter(scanner, name);
    if (parameter == PARAMETER_COUNT) {
        return error_set(
            error, WEIR_INVALID,
            "%.*s is not a parameter: use %s:id, :key, :body, :key_bytes, :body_bytes, "
            ":traceparent, :tracestate or :x_amzn_trace_id",
            BYTES_ARG(name), scanner->parameters == SQL_RESULT_PARAMETERS ? ":result, " : "");
    }
    statement->uses[parameter] = true;
    statement->value_count = MAX(statement->value_count, (size_t)parameter + 1);
    buffer_format(out, " %c%d", scanner->postgres ? '$' : '?', (int)parameter + 1);
    return WEIR_OK;
}

/* Leaves `out` empty if there are only blanks before the next semicolon. */
static weir_status take_statement(struct sql_scanner *scanner, struct buffer *out,
                                  struct sql_statement *statement, weir_error *error)
{
    struct token token = scan(scanner);
    while (token.kind == TOKEN_BLANK) {
        token = scan(scanner);
    }
    if (controls_transactions(token.text)) {
        return error_set(error, WEIR_INVALID,
                         "%.*s cannot be used, since the statements run in Weir's own transaction: "
                         "leave it out",
                         BYTES_ARG(token.text));
    }
    struct nesting nesting = {.creates = bytes_is_word(token.text, "create")};
    for (; token.kind != TOKEN_END; token = scan(scanner)) {
        if (token.kind == TOKEN_OPEN) {
            return error_set(error, WEIR_INVALID, "the quote or comment at %.20s is never closed",
                             token.text.data);
        }
        if (token.kind != TOKEN_BLANK && ends_statement(&nesting, token.text)) {
            break;
        }
        if (token.kind != TOKEN_PARAMETER || scanner->parameters == SQL_NO_PARAMETERS) {
            buffer_add(out, token.text);
            continue;
        }
        weir_status status = add_parameter(scanner, token.text, out, statement, error);
        if (status != WEIR_OK) {
            return status;
        }
    }
    return out->failed ? error_no_memory(error) : WEIR_OK;
}

weir_status sql_script_parse(struct sql_script *script, struct arena *arena, const char *text,
                             enum sql_flavour flavour, enum sql_parameters parameters,
                             weir_error *error)
{
    size_t max = 1;
    for (const char *at = text; *at; at++) {
        if (*at == ';') {
            max++;
        }
    }
    *script = (struct sql_script){arena_take(arena, max * sizeof *script->statements), 0};
    struct sql_scanner scanner = {.next = text_without_bom(bytes_of(text)).data,
                                  .postgres = flavour == FLAVOUR_POSTGRES,
                                  .parameters = parameters};
    struct buffer out = {0};
    weir_status status = script->statements ? WEIR_OK : error_no_memory(error);
    while (status == WEIR_OK && *scanner.next) {
        struct sql_statement statement = {0};
        buffer_clear(&out);
        status = take_statement(&scanner, &out, &statement, error);
        if (status == WEIR_OK && out.size > 0) {
            statement.text = arena_copy(arena, buffer_bytes(&out)).data;
            script->statements[script->count++] = statement;
            status = statement.text ? WEIR_OK : error_no_memory(error);
        }
    }
    buffer_free(&out);
    return status;
}
