/* Telling systemd how the service is doing. Without NOTIFY_SOCKET all of it does nothing. */
#ifndef WEIR_CLI_NOTIFY_H
#define WEIR_CLI_NOTIFY_H

#include "text.h"

/* Before any thread starts. Hides the socket from a sink's commands. */
void notify_open(void);
bool notify_is_open(void);
/* Sends lines such as "READY=1". */
void notify(const char *format, ...) PRINTF_LIKE(1, 2);
void notify_close(void);

#endif
