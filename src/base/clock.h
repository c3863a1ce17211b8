/* Time, in milliseconds unless a name says otherwise. */
#pragma once

#include <stdint.h>

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

/* Since 1970: for what is stored or shown. */
int64_t clock_wall_ms(void);

/* Since some moment, never set back: for waiting. */
int64_t clock_steady_ms(void);

/* The processor time that the calling thread has used, in microseconds. */
int64_t clock_thread_cpu_us(void);

/* What is left until a steady time, as poll() wants it: never negative. */
int clock_ms_until(int64_t steady_ms);

/* "2026-03-01T08:14:00Z", also with a fraction or "+01:00". 0 for NULL or anything else. */
int64_t clock_parse_iso(const char *text);

/* Returns early if a signal is handled. */
void clock_sleep_ms(int64_t ms);
