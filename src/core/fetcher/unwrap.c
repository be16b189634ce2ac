#include "core/fetcher/unwrap.h"

#include "base/text.h"

/* Both services write their tell-tale member near the start. */
#define HEAD_SIZE 160
/* SNS passes on far fewer. The bound keeps a forged envelope from costing their square. */
#define MAX_PUBLISHED 1000

/* The members that become attributes. Each list ends with NULL. */
static const char *const sns_facts[] = {"MessageId", "TopicArn", "Subject", "Timestamp", NULL};
static const char *const eventbridge_facts[] = {
    "id", "detail-type", "source", "account", "time", "region", "resources", "replay-name", NULL};

struct unwrapping {
    struct arena *arena;
    struct attributes attributes;
    bool out_of_memory;
};

static bool has_text(json *object, const char *name)
{
    return json_string(json_member(object, name)).data != NULL;
}

static unsigned envelope_of(json *root)
{
    if (bytes_is(json_string(json_member(root, "Type")), "Notification") &&
        has_text(root, "TopicArn") && has_text(root, "MessageId") && has_text(root, "Message")) {
        return WRAPPED_BY_SNS;
    }
    bool is_event = has_text(root, "detail-type") && has_text(root, "source") &&
                    has_text(root, "id") && json_is_object(json_member(root, "detail"));
    return is_event ? WRAPPED_BY_EVENTBRIDGE : 0;
}

static weir_bytes keep(struct unwrapping *self, weir_bytes bytes)
{
    weir_bytes copy = arena_copy(self->arena, bytes);
    self->out_of_memory |= !copy.data;
    return copy.data ? copy : bytes_of("");
}

/* The first of a name stands. */
static void add(struct unwrapping *self, struct attribute attribute)
{
    if (!attributes_find(&self->attributes, attribute.name.data).data) {
        self->attributes.items[self->attributes.count++] = attribute;
    }
}

/* {"Type": "String", "Value": "..."}. A binary value that is not base64 stays text. */
static void add_published(struct unwrapping *self, const char *name, json *from)
{
    weir_bytes value = json_text(json_member(from, "Value"));
    struct attribute attribute = {.name = keep(self, bytes_of(name)),
                                  .type = keep(self, json_string(json_member(from, "Type")))};
    if (after_prefix(attribute.type.data, "Binary") && value.size > 0) {
        weir_status status = text_base64_decode(self->arena, value, &attribute.value);
        attribute.binary = status == WEIR_OK;
        self->out_of_memory |= status == WEIR_NO_MEMORY;
    }
    if (!attribute.binary) {
        attribute.value = keep(self, value);
    }
    add(self, attribute);
}

/* The publisher's attributes come first, then those that the message had, then the envelope's. */
static void gather_attributes(struct unwrapping *self, const weir_message *message, json *published,
                              json *root, const char *const *facts)
{
    const char *name;
    json *value;
    size_t listed = 0;
    for (void *at = NULL;
         listed < MAX_PUBLISHED && json_next_member(published, &at, &name, &value);) {
        listed++;
    }
    size_t room = listed + message->attributes.count + COUNT_OF(eventbridge_facts);
    self->attributes.items = arena_take(self->arena, room * sizeof(struct attribute));
    if (!self->attributes.items) {
        self->out_of_memory = true;
        return;
    }
    for (void *at = NULL; listed > 0 && json_next_member(published, &at, &name, &value); listed--) {
        add_published(self, name, value);
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        add(self, message->attributes.items[i]);
    }
    for (; *facts; facts++) {
        weir_bytes text = json_text(json_member(root, *facts));
        if (text.data) {
            add(self, (struct attribute){.name = bytes_of(*facts),
                                         .value = keep(self, text),
                                         .type = bytes_of("String")});
        }
    }
}

/* The broker's digests are of the envelope. */
static void drop_digests(struct attributes *system)
{
    size_t kept = 0;
    for (size_t i = 0; i < system->count; i++) {
        if (!after_prefix(system->items[i].name.data, "MD5Of")) {
            system->items[kept++] = system->items[i];
        }
    }
    system->count = kept;
}

static bool open_envelope(weir_message *message, unsigned envelope, json *root, struct arena *arena)
{
    struct unwrapping self = {.arena = arena};
    bool is_sns = envelope == WRAPPED_BY_SNS;
    weir_bytes body = json_text(json_member(root, is_sns ? "Message" : "detail"));
    if (!body.data) {
        return false;
    }
    body = keep(&self, body);
    gather_attributes(&self, message, is_sns ? json_member(root, "MessageAttributes") : NULL, root,
                      is_sns ? sns_facts : eventbridge_facts);
    if (self.out_of_memory) {
        return false;
    }
    message->body = body;
    message->is_row = false;
    message->attributes = self.attributes;
    message->unwrapped |= (uint8_t)envelope;
    drop_digests(&message->system);
    return true;
}

bool message_unwrap(weir_message *message, unsigned envelopes, struct json_parser *parser,
                    struct arena *arena)
{
    for (unsigned envelope = WRAPPED_BY_SNS; envelope <= envelopes; envelope *= 2) {
        json *root = NULL;
        if (!(envelopes & envelope) || message->unwrapped >= envelope) {
            continue;
        }
        if (json_parse_strictly(parser, message->body, &root, NULL) == WEIR_NO_MEMORY ||
            (envelope_of(root) == envelope && !open_envelope(message, envelope, root, arena))) {
            return false;
        }
    }
    return true;
}

static bool starts_with_mention(weir_bytes body, const char *text)
{
    return body.size > 0 && memmem(body.data, MIN(body.size, HEAD_SIZE), text, strlen(text));
}

unsigned message_envelope(const weir_message *message, struct json_parser *parser)
{
    json *root = NULL;
    if (starts_with_mention(message->body, "\"Notification\"") ||
        starts_with_mention(message->body, "\"detail-type\"")) {
        json_parse_strictly(parser, message->body, &root, NULL);
    }
    return root ? envelope_of(root) : 0;
}
