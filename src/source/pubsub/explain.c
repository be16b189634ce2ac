/* The words for a call that failed. */
#include "base/error.h"
#include "source/pubsub/pubsub.h"

weir_status pubsub_explain(const struct subscription *subscription, const char *action,
                           const struct google_reply *reply, weir_error *error)
{
    const char *name = subscription->name;
    const char *cause = reply->error.message;
    switch (reply->result) {
    case GOOGLE_NOT_FOUND:
        return error_set(
            error, WEIR_NOT_FOUND,
            "the subscription %s does not exist; check its project and name, or make it "
            "with `gcloud pubsub subscriptions create`",
            name);
    case GOOGLE_DENIED:
        return error_set(error, WEIR_DENIED,
                         "cannot %s %s: %s; %s needs " CONSUME
                         ", which roles/pubsub.subscriber grants",
                         action, name, cause, google_client_identity(subscription->client));
    case GOOGLE_UNIDENTIFIED:
        if (reply->fault == HTTP_UNSENT) {
            return error_copy(error, &reply->error);
        }
        return error_set(error, WEIR_DENIED,
                         "cannot %s %s: %s; check that the credentials of %s are still enabled",
                         action, name, cause, google_client_identity(subscription->client));
    default:
        if (reply->fault == HTTP_UNSENT) {
            return error_copy(error, &reply->error);
        }
        return error_set(error, WEIR_IO, "cannot %s %s: %s%s", action, name, cause,
                         subscription->emulated && reply->fault == HTTP_UNREACHABLE
                             ? "; start the emulator, or unset PUBSUB_EMULATOR_HOST"
                             : "");
    }
}
