/* A message's attributes as a JSON object, for all who write one. */
#ifndef WEIR_PORT_MESSAGE_JSON_H
#define WEIR_PORT_MESSAGE_JSON_H

#include "base/json.h"
#include "port/message.h"

/* Appends one member, as "name":value. */
typedef void attribute_writer(struct buffer *out, const struct attribute *attribute);

/* Appends an object with a member for each attribute. */
void attributes_write_json(struct buffer *out, const struct attributes *attributes,
                           attribute_writer *write);

/* The usual writer. The value is a string: the text, or else its base64. */
void attribute_write_string(struct buffer *out, const struct attribute *attribute);
/* Whether a JSON string can carry the value as it is. */
bool attribute_is_text(const struct attribute *attribute);

#endif
