#include "known/version.h"

#include <ctype.h>
#include <limits.h>
#include <stddef.h>

static bool has_part(const char *at)
{
    return at && isdigit((unsigned char)*at);
}

/* Steps over one part and its dot. After the last part, *at is NULL. */
static int take_part(const char **at)
{
    if (!has_part(*at))
        return 0;
    int part = 0;
    for (; has_part(*at); ++*at)
        part = part < INT_MAX / 10 ? part * 10 + (**at - '0') : INT_MAX;
    *at = **at == '.' ? *at + 1 : NULL;
    return part;
}

int version_compare(const char *a, const char *b)
{
    while (has_part(a) || has_part(b)) {
        int part_a = take_part(&a), part_b = take_part(&b);
        if (part_a != part_b)
            return part_a < part_b ? -1 : 1;
    }
    return 0;
}

bool version_at_least(const char *version, const char *floor)
{
    return version_compare(version, floor) >= 0;
}

bool version_in_series(const char *version, const char *series)
{
    if (!has_part(version) || !has_part(series))
        return false;
    while (has_part(series))
        if (take_part(&version) != take_part(&series))
            return false;
    return true;
}

int version_part(const char *version, int index)
{
    for (int i = 0; i < index; i++)
        take_part(&version);
    return take_part(&version);
}

int capability_parse(const char *text)
{
    int major = version_part(text, 0), minor = version_part(text, 1);
    return major < 1000 && minor < 10 ? major * 10 + minor : 0;
}
