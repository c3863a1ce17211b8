/*
 * Dotted versions such as "12.4" and "550.127.05". Parts compare as numbers and a missing part is
 * zero. A version ends where its digits and dots do, so "2.5.1+cu124" and "2.5.1rc1" are 2.5.1.
 * NULL and text that starts with no digit are version 0.
 */
#pragma once

#include <stdbool.h>

/* Negative, zero or positive as `a` is older than, the same as or newer than `b`. */
int version_compare(const char *a, const char *b);

bool version_at_least(const char *version, const char *floor);

/* Whether `version` has every part of `series`: 12.4.1 is in 12 and 12.4, but not in 12.40. */
bool version_in_series(const char *version, const char *series);

/* Part 0 is the major version. */
int version_part(const char *version, int index);

/* A compute capability as a number: 89 for "8.9", 120 for "12.0", 0 for other text. */
int capability_parse(const char *text);
