/* Quantities as people write them. What cannot be read is ERR_USAGE, with examples as its hint. */
#pragma once

#include "base/error.h"

/* "1h30m", "90 min", "1.5 hours". A bare number counts in `bare_unit_ms`; 0 refuses it. */
MUST_USE struct error *parse_duration(const char *text, int64_t bare_unit_ms, int64_t *out_ms);

/* "5", "$5", "5.50 USD". */
MUST_USE struct error *parse_money(const char *text, double *out_usd);
