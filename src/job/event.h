/* What an agent has to say about an attempt, one line of JSON each. */
#pragma once

#include "base/json.h"
#include "base/notes.h"

struct event {
    int64_t time_ms;
    uint64_t log_at; /* how long the attempt's log was then */
    enum note_level level;
    const char *topic, *text;
};

/* Appends the event's line. */
void event_format(const struct event *event, struct buf *out);

/* The strings of `out` belong to `json`. False for what is no event, as after a power cut. */
bool event_from_json(const json_t *json, struct event *out);
