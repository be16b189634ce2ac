#include "source/file/settings.h"

/* clang-format off */
static const struct option options[] = {
    {{"format", READING, "jsonl|lines", "jsonl",
      "Whether each line of a file must be JSON, or is plain text."},
     TYPE_CHOICE, ADAPTER_FIELD(struct file_settings, format)},
    {{"follow", READING, NULL, "false",
      "At the end of a file, wait for more, and follow it through rotation."},
     TYPE_SWITCH, ADAPTER_FIELD(struct file_settings, follow), .harmless = true},
};
/* clang-format on */

const struct option_set file_option_set = {.items = options,
                                           .count = COUNT_OF(options),
                                           .size = sizeof(struct file_settings),
                                           .misplaced = "is for a file, and the source is not one"};
