/* Quantities as people read them. Results are values: write `show_bytes(n).text` in a call. */
#pragma once

#include <stdint.h>

struct shown {
    char text[32];
};

/* "512 B", "1.5 MB", "20 GB": powers of 1000. */
struct shown show_bytes(uint64_t bytes);

/* "$12.50", "$0.004", "$0". */
struct shown show_usd(double usd);

/* "0.4s", "12s", "3m05s", "1h52m", "2d4h". */
struct shown show_duration(int64_t ms);

/* "2026-03-01 09:14", in local time. */
struct shown show_time(int64_t wall_ms);

/* "2026-03-01T08:14:00Z", for programs. */
struct shown show_iso_time(int64_t wall_ms);
