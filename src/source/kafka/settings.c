#include "source/kafka/settings.h"

/* clang-format off */
static const struct option options[] = {
    {{KAFKA_PREFIX "*", READING, "VALUE", NULL,
      "Any property of librdkafka, such as `kafka.security.protocol`."},
     TYPE_PROPERTY, ADAPTER_FIELD(struct kafka_settings, properties)},
};
/* clang-format on */

const struct option_set kafka_option_set = {.items = options,
                                            .count = COUNT_OF(options),
                                            .size = sizeof(struct kafka_settings),
                                            .misplaced =
                                                "is for Kafka, and the source is not kafka://"};
