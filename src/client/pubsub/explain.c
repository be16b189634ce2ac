/* The words for a call that failed. */
#include "base/error.h"
#include "client/pubsub/service.h"

static weir_status explain_denial(const struct pubsub_service *service, const char *action,
                                  const char *name, const struct google_reply *reply,
                                  weir_error *error)
{
    static const char *const remedies[] = {
        [GOOGLE_BY_SCOPE] = "; give the machine, or the gcloud login, the scope pubsub or "
                            "cloud-platform",
        [GOOGLE_BY_QUOTA_PROJECT] = "; or set GOOGLE_CLOUD_QUOTA_PROJECT",
        [GOOGLE_BY_OTHER] = "",
    };
    if (reply->denial != GOOGLE_BY_ROLE) {
        return error_set(error, WEIR_DENIED, "cannot %s %s: %s%s", action, name,
                         reply->error.message, remedies[reply->denial]);
    }
    return error_set(error, WEIR_DENIED, "cannot %s %s: %s; %s needs %s, which %s grants", action,
                     name, reply->error.message, google_client_identity(service->client),
                     service->role->permission, service->role->role);
}

weir_status pubsub_explain(const struct pubsub_service *service, const char *action,
                           const char *name, const struct google_reply *reply, weir_error *error)
{
    const char *cause = reply->error.message;
    switch (reply->result) {
    case GOOGLE_NOT_FOUND:
        return error_set(error, WEIR_NOT_FOUND,
                         "the %s %s does not exist; check its project and name, or make it "
                         "with `gcloud pubsub %ss create`",
                         service->role->noun, name, service->role->noun);
    case GOOGLE_DENIED:
        return explain_denial(service, action, name, reply, error);
    case GOOGLE_UNIDENTIFIED:
        if (reply->fault == HTTP_UNSENT) {
            return error_copy(error, &reply->error);
        }
        return error_set(error, WEIR_DENIED,
                         "cannot %s %s: %s; check that the credentials of %s are still enabled",
                         action, name, cause, google_client_identity(service->client));
    default:
        if (reply->fault == HTTP_UNSENT) {
            return error_copy(error, &reply->error);
        }
        return error_set(error, WEIR_IO, "cannot %s %s: %s%s", action, name, cause,
                         service->emulated && reply->fault == HTTP_UNREACHABLE
                             ? "; start the emulator, or unset PUBSUB_EMULATOR_HOST"
                             : "");
    }
}
