#include "source/sqs/settings.h"

/* clang-format off */
static const struct option options[] = {
    {{"verify-md5", READING, NULL, "true",
      "Check the body of each SQS message against its digest."},
     TYPE_SWITCH, ADAPTER_FIELD(struct sqs_settings, verify_md5), .harmless = true},
};
/* clang-format on */

const struct option_set sqs_option_set = {
    .items = options, .count = COUNT_OF(options), .size = sizeof(struct sqs_settings)};
