/* The public calls behind `weir status`. */
#include <weir/admin.h>

#include "base/error.h"
#include "config/config.h"
#include "io/clock.h"
#include "ratelimit/limiter.h"
#include "runtime/admin.h"
#include "runtime/backlog.h"
#include "runtime/json_members.h"

/* The store's facts are worth having even when the source is down. */
static void warn_of_source(const struct admin *admin, const weir_error *error)
{
    log_warning(admin->context.logger, "the source cannot be asked how far it reaches: %s",
                error->message);
}

static void write_segments(struct buffer *out, struct admin *admin,
                           const struct store_summary *summary)
{
    struct source *source = admin->context.source;
    struct position end = {0};
    bool known = source && source->ops->locate;
    buffer_add_text(out, ",\"segments\":[");
    for (size_t i = 0; i < summary->segment_count; i++) {
        const struct segment_summary *segment = &summary->segments[i];
        weir_error error;
        if (known && (i == 0 || source->traits.shape == SHAPE_PARTITIONED) &&
            source->ops->locate(source, segment->range.id, "end", &segment->position, &end,
                                &error) != WEIR_OK) {
            warn_of_source(admin, &error);
            known = false;
        }
        buffer_format(out, "%s{\"id\":%u,\"mask\":%u,\"position\":%lld,\"lag\":", i ? "," : "",
                      segment->range.id, segment->range.mask, (long long)segment->position.at);
        if (known) {
            buffer_format(out, "%lld", (long long)MAX(end.at - segment->position.at, 0));
        } else {
            buffer_add_text(out, "null");
        }
        write_text_or_null(out, ",\"owner\":", segment->owner);
        buffer_add_char(out, '}');
    }
    buffer_add_char(out, ']');
}

static const char *find_blocker(struct admin *admin, const struct store_summary *summary)
{
    struct source *source = admin->context.source;
    if (!source || !source->ops->find_blocker) {
        return NULL;
    }
    const struct position *furthest = &summary->segments[0].position;
    for (size_t i = 1; i < summary->segment_count; i++) {
        const struct position *position = &summary->segments[i].position;
        if (position->at > furthest->at) {
            furthest = position;
        }
    }
    const char *blocker = NULL;
    weir_error error;
    if (source->ops->find_blocker(source, furthest, &admin->plan.arena, &blocker, &error) !=
        WEIR_OK) {
        warn_of_source(admin, &error);
        return NULL;
    }
    return blocker;
}

/* The rest is worth having even when the limit store is down. */
static void write_controls(struct buffer *out, struct admin *admin)
{
    struct controls controls;
    weir_error cause;
    weir_status status = admin_read_controls(admin, &controls, &cause);
    if (status == WEIR_OK) {
        buffer_add_text(out, ",\"pauses\":[");
        controls_describe_pauses(out, &controls);
        buffer_add_text(out, "],\"overrides\":[");
        controls_describe_overrides(out, &controls);
        buffer_add_char(out, ']');
    } else if (status == WEIR_NO_MEMORY) {
        out->failed = true;
    } else {
        log_warning(admin->context.logger, "the pauses and overrides cannot be read: %s",
                    cause.message);
        buffer_add_text(out, ",\"pauses\":null,\"overrides\":null");
    }
    controls_free(&controls);
}

static void write_receivers_wait(struct buffer *out, const struct admin *admin)
{
    weir_duration left = 0;
    weir_error cause;
    if (limit_pause_read(&admin->plan.settings, &left, &cause) != WEIR_OK) {
        log_warning(admin->context.logger, "%s", cause.message);
    }
    if (left > 0) {
        write_time(out, "wait_until", clock_wall_millis() + left / WEIR_MILLIS(1));
    } else {
        buffer_add_text(out, ",\"wait_until\":null");
    }
}

weir_status weir_admin_status(const weir_config *config, char **text, weir_error *error)
{
    struct admin admin;
    struct store_summary summary = {0};
    weir_status status = admin_begin(&admin, config, error);
    if (status == WEIR_OK && admin.plan.settings.store) {
        status = admin_attach(&admin, false, &summary, error);
    }
    if (status != WEIR_OK) {
        return admin_end(&admin, status);
    }
    weir_error failure;
    admin.context.observing = true;
    if (admin.plan.source && !admin.plan.source_traits.unrepeatable &&
        admin_open_source(&admin, &failure) != WEIR_OK) {
        warn_of_source(&admin, &failure);
    }
    struct buffer out = {0};
    write_text_or_null(&out, "{\"name\":", admin.plan.settings.name);
    write_text_or_null(&out, ",\"store\":", summary.label);
    buffer_format(&out, ",\"dead_letters\":%llu", (unsigned long long)summary.letters);
    buffer_format(&out, ",\"waiting\":%llu", (unsigned long long)summary.waiting);
    if (backlog_write_json(&out, &admin.context, &summary, &failure) != WEIR_OK) {
        warn_of_source(&admin, &failure);
    }
    write_text_or_null(
        &out, ",\"blocker\":", summary.segment_count ? find_blocker(&admin, &summary) : NULL);
    write_controls(&out, &admin);
    write_receivers_wait(&out, &admin);
    write_segments(&out, &admin, &summary);
    buffer_add_char(&out, '}');
    if (out.failed) {
        buffer_free(&out);
        return admin_end(&admin, error_no_memory(error));
    }
    *text = out.data;
    return admin_end(&admin, WEIR_OK);
}

weir_status weir_admin_list_consumers(const weir_config *config, weir_name_reader *reader,
                                      void *user, weir_error *error)
{
    weir_config *named;
    struct admin admin = {0};
    weir_status status = config_copy(&named, config, error);
    if (status == WEIR_OK) {
        status = weir_config_set(named, "name", "any", error);
    }
    if (status == WEIR_OK) {
        status = admin_begin(&admin, named, error);
    }
    weir_config_free(named);
    if (status == WEIR_OK) {
        status = admin_need_store(&admin, "list of consumers", error);
    }
    if (status == WEIR_OK) {
        status = store_attach(&admin.context.store, &admin.context, false, error);
    }
    if (status == WEIR_OK) {
        status = store_list_consumers(admin.context.store, reader, user, error);
    }
    return admin_end(&admin, status);
}
