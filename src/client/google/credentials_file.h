/* The file that holds Application Default Credentials. Private to the Google client. */
#ifndef WEIR_CLIENT_GOOGLE_CREDENTIALS_FILE_H
#define WEIR_CLIENT_GOOGLE_CREDENTIALS_FILE_H

#include "client/google/credentials.h"

#define GOOGLE_FILE_VARIABLE "GOOGLE_APPLICATION_CREDENTIALS"
#define GOOGLE_LOG_IN "gcloud auth application-default login"
#define GOOGLE_UNIVERSE "googleapis.com"

/* Fills empty credentials, which must be freed whatever this returns. */
weir_status google_credentials_read(struct google_credentials *credentials, const char *path,
                                    weir_error *error);

#endif
