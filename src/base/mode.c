/* The names of the modes. */
#include <weir/gate.h>

#include "base/bytes.h"
#include "base/error.h"

static const struct {
    const char *name, *original;
} modes[] = {
    [WEIR_MODE_AUTO] = {"auto", "AUTO"},
    [WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES] = {"always-poll-max-messages", "ALWAYS_POLL_MAX_MESSAGES"},
    [WEIR_MODE_FIXED_HIGH_THROUGHPUT] = {"fixed-high-throughput", "FIXED_HIGH_THROUGHPUT"},
};

const char *weir_mode_name(weir_mode mode)
{
    return (size_t)mode < COUNT_OF(modes) ? modes[mode].name : NULL;
}

weir_status weir_mode_parse(weir_mode *mode, const char *name, weir_error *error)
{
    weir_bytes word = bytes_of(name);
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (bytes_is_word(word, modes[i].name) || bytes_is_word(word, modes[i].original)) {
            *mode = (weir_mode)i;
            return WEIR_OK;
        }
    }
    return error_set(error, WEIR_INVALID, "\"%.*s\" is not a mode; use %s, %s or %s",
                     BYTES_ARG(word), modes[0].name, modes[1].name, modes[2].name);
}
