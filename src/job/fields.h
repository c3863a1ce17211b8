/* Reads the fields of something stored. It goes on past a bad one, and remembers the first. */
#pragma once

#include "base/json.h"

struct fields {
    const char *bad_key;
};

/* Returns `good`. */
bool field_require(struct fields *fields, const char *key, bool good);

/* An absent number is 0. The bounds leave room to add and subtract without overflow. */
int64_t field_large(struct fields *fields, const json_t *json, const char *key);
int field_small(struct fields *fields, const json_t *json, const char *key);
double field_money(struct fields *fields, const json_t *json, const char *key);

/* The position of the field's text among `names`. */
unsigned field_word(struct fields *fields, const json_t *json, const char *key,
                    const char *const names[], size_t count);
