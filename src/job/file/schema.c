#include "job/file/schema.h"

#include <ctype.h>

#include "base/text.h"
#include "job/file/keys.h"
#include "job/file/refuse.h"

static void add_type(json_t *schema, const char *type)
{
    json_array_append_new(json_object_get(schema, "type"), json_string(type));
}

static void set_pattern(json_t *schema, const char *pattern)
{
    json_object_set_new(schema, "pattern", json_sprintf("^(%s)$", pattern));
}

/* A schema's patterns have no flag for "any case". */
static void set_words(json_t *schema, const char *const *words)
{
    AUTO(buf_release) struct buf pattern = {0};
    for (const char *const *word = words; *word; word++) {
        buf_adds(&pattern, word == words ? "" : "|");
        for (const unsigned char *c = (const unsigned char *)*word; *c; c++) {
            if (isalpha(*c))
                buf_addf(&pattern, "[%c%c]", tolower(*c), toupper(*c));
            else
                buf_addc(&pattern, (char)*c);
        }
    }
    set_pattern(schema, buf_str(&pattern));
}

static void suggest_words(json_t *schema, const char *const *words)
{
    AUTO(strv_release) struct strv list = {0};
    strv_add_all(&list, words);
    json_object_set_new(schema, "examples", json_from_strv(&list));
}

/* The reader takes every scalar as text, so whatever else is allowed may also be in quotes. */
static void describe_scalar(json_t *schema, const struct shape *shape)
{
    if (shape->scalar != SCALAR_NONE)
        add_type(schema, "string");
    if (shape->pattern)
        set_pattern(schema, shape->pattern);

    switch (shape->scalar) {
    case SCALAR_NONE:
    case SCALAR_FORM:
        break;
    case SCALAR_TEXT:
        add_type(schema, "number");
        add_type(schema, "boolean");
        break;
    case SCALAR_BOOL:
        add_type(schema, "boolean");
        set_words(schema, WORDS("true", "false", "yes", "no", "on", "off"));
        break;
    case SCALAR_WHOLE:
        add_type(schema, "integer");
        set_pattern(schema, "-?[0-9]+");
        json_set_int(schema, "minimum", shape->least);
        json_set_int(schema, "maximum", shape->most);
        break;
    case SCALAR_WORD:
        set_words(schema, shape->words);
        suggest_words(schema, shape->words);
        break;
    case SCALAR_QUANTITY:
        add_type(schema, "number");
        json_set_int(schema, "exclusiveMinimum", 0);
        break;
    case SCALAR_WAIT:
        add_type(schema, "number");
        json_set_int(schema, "minimum", shape->least);
        break;
    }
    if (shape->may_be_bool)
        add_type(schema, "boolean");
}

static json_t *describe(const struct shape *shape, const char *path, bool may_be_empty);

static json_t *describe_key(const struct key *key, const char *path)
{
    AUTO(freep) char *name = xasprintf("%s%s%s", path, *path ? "." : "", key->name);
    const char *caveat = "";
    if (key_is_refused(name))
        caveat = " gpurig does not support this, and refuses it.";
    else if (job_key_scope(name) == KEY_RENTED_ONLY)
        caveat = " No effect on a machine of your own.";

    json_t *schema = json_pack("{s:s+}", "description", key->summary, caveat);
    json_object_update_new(schema, describe(key->shape, name, true));
    return schema;
}

static void describe_keys(json_t *schema, const struct shape *shape, const char *path)
{
    json_t *properties = json_object();
    const struct key *key = NULL;
    for (size_t i = 0; (key = shape_key_at(shape, i)); i++)
        json_object_set_new(properties, key->name, describe_key(key, path));
    json_object_set_new(schema, "properties", properties);
    json_set_bool(schema, "additionalProperties", false);
}

static json_t *describe_items(const struct shape *items, const char *path)
{
    if (items == &machine_shape)
        return json_pack("{s:s}", "$ref", "#/definitions/alternative");
    return describe(items, path, false);
}

static json_t *describe(const struct shape *shape, const char *path, bool may_be_empty)
{
    if (shape->items == shape) /* anything at all */
        return json_object();

    json_t *schema = json_pack("{s:[]}", "type");
    describe_scalar(schema, shape);
    if (shape->items) {
        add_type(schema, "array");
        json_object_set_new(schema, "items", describe_items(shape->items, path));
    }
    if (shape->keys || shape->values)
        add_type(schema, "object");
    if (shape->keys)
        describe_keys(schema, shape, path);
    if (shape->values)
        json_object_set_new(schema, "additionalProperties", describe(shape->values, path, true));
    if (shape->name_pattern) {
        json_t *names = json_object();
        set_pattern(names, shape->name_pattern);
        json_object_set_new(schema, "propertyNames", names);
    }
    if (may_be_empty)
        add_type(schema, "null");
    return schema;
}

json_t *job_schema(void)
{
    json_t *schema = json_pack("{s:s, s:s}", "$schema", "http://json-schema.org/draft-07/schema#",
                               "title", "gpurig job file");
    json_object_update_new(schema, describe(&job_shape, "", true));
    json_object_set_new(
        schema, "definitions",
        json_pack("{s:o}", "alternative", describe(&machine_shape, "resources", false)));
    return schema;
}
