/* kafka_drain bare|tuned|handler|batch BROKERS TOPIC COUNT
 * Joins a group of its own, reads COUNT messages, does nothing with them, and commits. */
#include <librdkafka/rdkafka.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weir/weir.h>

static weir_consumer *consumer;
static atomic_long left;

/* The loop that librdkafka's own manual teaches, with its defaults, or else tuned to the same size
 * of reply as Weir. */
static int drain_bare(const char *brokers, const char *topic, const char *group, bool tuned)
{
    char reason[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set(conf, "bootstrap.servers", brokers, NULL, 0);
    rd_kafka_conf_set(conf, "group.id", group, NULL, 0);
    rd_kafka_conf_set(conf, "auto.offset.reset", "earliest", NULL, 0);
    if (tuned) {
        rd_kafka_conf_set(conf, "fetch.max.bytes", "1048576", NULL, 0);
    }
    rd_kafka_t *client = rd_kafka_new(RD_KAFKA_CONSUMER, conf, reason, sizeof reason);
    if (!client) {
        fprintf(stderr, "%s\n", reason);
        return 1;
    }
    rd_kafka_poll_set_consumer(client);
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
    rd_kafka_subscribe(client, topics);
    rd_kafka_topic_partition_list_destroy(topics);
    for (long wanted = left; wanted > 0;) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(client, 1000);
        if (message) {
            wanted -= !message->err;
            rd_kafka_message_destroy(message);
        }
    }
    rd_kafka_consumer_close(client);
    rd_kafka_destroy(client);
    return 0;
}

static weir_verdict count_off(long count)
{
    if (atomic_fetch_sub_explicit(&left, count, memory_order_relaxed) == count) {
        weir_consumer_stop(consumer);
    }
    return WEIR_ACK;
}

static weir_verdict on_message(weir_message *message, void *user)
{
    (void)message, (void)user;
    return count_off(1);
}

static weir_verdict on_batch(weir_batch *batch, void *user)
{
    (void)user;
    return count_off((long)weir_batch_size(batch));
}

static int drain_with_weir(const char *brokers, const char *topic, const char *group, bool batches)
{
    char source[512];
    snprintf(source, sizeof source, "kafka://%s/%s", brokers, topic);
    weir_error error = {.message = "out of memory"};
    weir_config *config = weir_config_new();
    bool failed = !config || weir_config_set(config, "source", source, &error) ||
                  weir_config_set(config, "name", group, &error) ||
                  weir_config_read_environment(config, &error) ||
                  (batches ? weir_config_set_batch_handler(config, on_batch, NULL, &error)
                           : weir_config_set_handler(config, on_message, NULL, &error)) ||
                  weir_consumer_open(&consumer, config, &error) ||
                  weir_consumer_run(consumer, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    weir_consumer_free(consumer);
    weir_config_free(config);
    return failed;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fputs("usage: kafka_drain bare|tuned|handler|batch BROKERS TOPIC COUNT\n", stderr);
        return 2;
    }
    char group[32];
    snprintf(group, sizeof group, "drain-%d", getpid());
    left = strtol(argv[4], NULL, 10);
    bool tuned = strcmp(argv[1], "tuned") == 0;
    if (tuned || strcmp(argv[1], "bare") == 0) {
        return drain_bare(argv[2], argv[3], group, tuned);
    }
    /* As the guide advises. */
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
    return drain_with_weir(argv[2], argv[3], group, strcmp(argv[1], "batch") == 0);
}
