/* Quantities as people write them. What cannot be read is ERR_USAGE, with examples as its hint. */
#pragma once

#include "base/error.h"

/* "1h30m", "90 min", "1.5 hours". A bare number counts in `bare_unit_ms`; 0 refuses it. */
MUST_USE struct error *parse_duration(const char *text, int64_t bare_unit_ms, int64_t *out_ms);

/* "5", "$5", "5.50 USD". */
MUST_USE struct error *parse_money(const char *text, double *out_usd);

/* "16", "16 GB", "512Mi", "1.5tb": gigabytes unless a unit is given, in powers of 1024. */
MUST_USE struct error *parse_gigabytes(const char *text, double *out_gb);

/* "4", "0.5": plain decimal, with no sign or exponent. */
MUST_USE struct error *parse_number(const char *text, double *out);

/* "3", "-1": a whole number from `least` to `most`. */
MUST_USE struct error *parse_whole(const char *text, int least, int most, int *out);

/* "true", "Yes", "OFF". */
MUST_USE struct error *parse_bool(const char *text, bool *out);
