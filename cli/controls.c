/* The commands that pause, resume and override a consumer in all its processes. */
#include <weir/admin.h>

#include "commands.h"
#include "consumer_set.h"
#include "log.h"

#define TAKES_EFFECT "within 2s in every process"

/* What the options alone show is wrong usage. */
static enum exit_status log_refusal(const char *label, const weir_error *error)
{
    bool usage = error->status == WEIR_INVALID || error->status == WEIR_UNSUPPORTED;
    return usage ? log_wrong_options(label, error) : log_failure(label, error);
}

static enum exit_status set_paused(struct consumer_set *consumers, const char *key, bool paused)
{
    struct line what = {0};
    line_add(&what, "%s", key ? " key " : "");
    line_add_printable(&what, key ? key : "");
    enum exit_status result = EXIT_DONE;
    for (size_t i = 0; i < consumers->count; i++) {
        const struct consumer *consumer = &consumers->items[i];
        weir_error error;
        if ((paused ? weir_admin_pause : weir_admin_resume)(consumer->config, key, &error) !=
            WEIR_OK) {
            result = log_refusal(consumer->label, &error);
        } else if (paused) {
            log_say(WEIR_LOG_INFO, consumer->label,
                    "paused%s, " TAKES_EFFECT "; running deliveries finish", what.text);
        } else {
            log_say(WEIR_LOG_INFO, consumer->label, "resumed%s, " TAKES_EFFECT, what.text);
        }
    }
    return result;
}

enum exit_status command_pause(struct consumer_set *consumers, const struct arguments *arguments)
{
    return set_paused(consumers, arguments->flags[FLAG_OF_KEY], true);
}

enum exit_status command_resume(struct consumer_set *consumers, const struct arguments *arguments)
{
    return set_paused(consumers, arguments->flags[FLAG_OF_KEY], false);
}

/* And `unset`, which has no value. */
enum exit_status command_set(struct consumer_set *consumers, const struct arguments *arguments)
{
    const char *option = arguments->operands[0];
    const char *value = arguments->operands[1];
    weir_error error;
    if (weir_admin_set(consumers->items[0].config, option, value, &error) != WEIR_OK) {
        return log_refusal(NULL, &error);
    }
    if (value) {
        log_say(WEIR_LOG_INFO, NULL, "%s is %s, " TAKES_EFFECT ", until `weir unset %s`", option,
                value, option);
    } else {
        log_say(WEIR_LOG_INFO, NULL, "%s is the consumer's own again, " TAKES_EFFECT, option);
    }
    return EXIT_DONE;
}
