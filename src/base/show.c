#include "base/show.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/mem.h"

struct shown show_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < ARRAY_LEN(units); unit++)
        value /= 1000;

    struct shown shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit && value < 9.95, value, units[unit]);
    return shown;
}

struct shown show_usd(double usd)
{
    struct shown shown;
    snprintf(shown.text, sizeof shown.text, "$%.*f", usd < 0.0005 ? 0 : usd < 0.0995 ? 3 : 2, usd);
    return shown;
}

struct shown show_duration(int64_t ms)
{
    static const struct {
        int64_t ms;
        char letter;
    } units[] = {{DAY_MS, 'd'}, {HOUR_MS, 'h'}, {MINUTE_MS, 'm'}, {SECOND_MS, 's'}};

    struct shown shown;
    if (ms < SECOND_MS) {
        snprintf(shown.text, sizeof shown.text, "0.%ds", ms < 0 ? 0 : (int)ms / 100);
        return shown;
    }
    size_t i = 0;
    while (i + 1 < ARRAY_LEN(units) && ms < units[i].ms)
        i++;
    int len =
        snprintf(shown.text, sizeof shown.text, "%" PRId64 "%c", ms / units[i].ms, units[i].letter);
    int rest = i + 1 < ARRAY_LEN(units) ? (int)(ms % units[i].ms / units[i + 1].ms) : 0;
    if (rest)
        snprintf(shown.text + len, sizeof shown.text - (size_t)len, "%0*d%c", i ? 2 : 1, rest,
                 units[i + 1].letter);
    return shown;
}

struct shown show_time(int64_t wall_ms)
{
    struct shown shown = {"?"};
    struct tm parts;
    if (localtime_r(&(time_t){wall_ms / SECOND_MS}, &parts))
        strftime(shown.text, sizeof shown.text, "%Y-%m-%d %H:%M", &parts);
    return shown;
}

struct shown show_iso_time(int64_t wall_ms)
{
    struct shown shown = {"?"};
    struct tm parts;
    if (gmtime_r(&(time_t){wall_ms / SECOND_MS}, &parts))
        strftime(shown.text, sizeof shown.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return shown;
}
