#include "client/timestamp.h"

#include <time.h>

int64_t timestamp_parse(const char *text)
{
    struct tm time = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &time);
    rest = rest && *rest ? strptime(rest + 1, "%H:%M:%S", &time) : NULL;
    if (!rest) {
        return 0;
    }
    int64_t millis = (int64_t)timegm(&time) * 1000;
    if (*rest == '.') {
        rest++;
    }
    for (int64_t worth = 100; *rest >= '0' && *rest <= '9'; rest++, worth /= 10) {
        millis += worth * (*rest - '0');
    }
    struct tm zone = {0};
    return strptime(rest, "%z", &zone) ? millis - zone.tm_gmtoff * 1000 : millis;
}
