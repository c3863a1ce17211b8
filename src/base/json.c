#include "base/json.h"

#include "base/text.h"

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *json = json_string(text);
    if (json)
        return json;
    AUTO(buf_release) struct buf escaped = {0};
    buf_add_printable(&escaped, text, true);
    return json_string(buf_str(&escaped));
}

json_t *json_from_strv(const struct strv *list)
{
    json_t *array = json_array();
    VEC_EACH (text, list)
        json_array_append_new(array, json_text(*text));
    return array;
}

void json_set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_text(text));
}

void json_set_int(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

void json_set_bool(json_t *object, const char *key, bool value)
{
    json_object_set_new(object, key, json_boolean(value));
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool json_get_bool(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value);
}

void json_get_strv(const json_t *object, const char *key, struct strv *out)
{
    const json_t *array = json_object_get(object, key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = json_string_value(json_array_get(array, i));
        if (text)
            strv_add(out, text);
    }
}

struct error *json_parse(const char *text, size_t len, json_t **out)
{
    json_error_t problem;
    json_t *json = json_loadb(text ? text : "", len, 0, &problem);
    if (!json)
        return error_new(ERR_CORRUPT, "not JSON: %s", problem.text);
    *out = json;
    return NULL;
}

static int add_dumped(const char *text, size_t len, void *buf)
{
    buf_add(buf, text, len);
    return 0;
}

void buf_add_json(struct buf *buf, const json_t *json)
{
    json_dump_callback(json, add_dumped, buf,
                       JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

void json_print(const json_t *json)
{
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}
