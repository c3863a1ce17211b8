#include "job/fields.h"

#include "base/text.h"

bool field_require(struct fields *fields, const char *key, bool good)
{
    if (!good && !fields->bad_key)
        fields->bad_key = key;
    return good;
}

int64_t field_large(struct fields *fields, const json_t *json, const char *key)
{
    int64_t value = json_get_int(json, key);
    return field_require(fields, key, value >= 0 && value < INT64_MAX / 4) ? value : 0;
}

int field_small(struct fields *fields, const json_t *json, const char *key)
{
    int64_t value = json_get_int(json, key);
    return field_require(fields, key, value >= -1 && value < INT32_MAX / 2) ? (int)value : 0;
}

double field_money(struct fields *fields, const json_t *json, const char *key)
{
    double value = json_number_value(json_object_get(json, key));
    return field_require(fields, key, value >= 0 && value < 1e9) ? value : 0;
}

unsigned field_word(struct fields *fields, const json_t *json, const char *key,
                    const char *const names[], size_t count)
{
    int found = word_index(json_get_text(json, key), names, count);
    return field_require(fields, key, found >= 0) ? (unsigned)found : 0;
}
