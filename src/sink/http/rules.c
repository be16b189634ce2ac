#include "sink/http/rules.h"

#include "base/error.h"
#include "port/filter.h"

static weir_bytes take_word(const char **text)
{
    weir_bytes word = {*text, strcspn(*text, " \t")};
    *text += word.size + strspn(*text + word.size, " \t");
    return word;
}

static bool read_verdict(weir_bytes word, weir_verdict *verdict)
{
    static const struct {
        const char *word;
        weir_verdict verdict;
    } verdicts[] = {
        {"ack", WEIR_ACK},   {"retry", WEIR_RETRY}, {"reject", WEIR_REJECT},
        {"busy", WEIR_BUSY}, {"stop", 0},
    };
    for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
        if (bytes_is_word(word, verdicts[i].word)) {
            *verdict = verdicts[i].verdict;
            return true;
        }
    }
    return false;
}

static weir_status parse_rule(struct rule *rule, struct arena *arena, const char *text,
                              weir_error *error)
{
    *rule = (struct rule){.text = text};
    const char *rest = text;
    if (!read_verdict(take_word(&rest), &rule->verdict) || !bytes_is_word(take_word(&rest), "if") ||
        *rest != '/') {
        return error_set(error, WEIR_INVALID,
                         "verdict: \"%.200s\" must be ack, retry, reject, busy or stop, then if, a "
                         "JSON Pointer and its values, such as \"retry if /ok=false\"",
                         text);
    }
    weir_error cause;
    weir_status status = filter_parse(arena, bytes_of(rest), &rule->condition, &cause);
    return status == WEIR_OK ? WEIR_OK : error_set(error, status, "verdict: %s", cause.message);
}

weir_status rules_parse(struct rules *rules, struct arena *arena, const struct texts *texts,
                        weir_error *error)
{
    *rules = (struct rules){0};
    if (texts->count == 0) {
        return WEIR_OK;
    }
    rules->items = arena_take(arena, texts->count * sizeof *rules->items);
    weir_status status = rules->items ? WEIR_OK : error_no_memory(error);
    for (; status == WEIR_OK && rules->count < texts->count; rules->count++) {
        status = parse_rule(&rules->items[rules->count], arena, texts->items[rules->count], error);
    }
    return status;
}

const struct rule *rules_match(const struct rules *rules, json *reply)
{
    for (size_t i = 0; reply && i < rules->count; i++) {
        const struct filter *condition = &rules->items[i].condition;
        if (filter_lists(condition, json_text(json_at_pointer(reply, condition->selector.name)))) {
            return &rules->items[i];
        }
    }
    return NULL;
}
