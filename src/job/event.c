#include "job/event.h"

#include "base/text.h"

enum { EVENT_FORMAT = 1 };

void event_format(const struct event *event, struct buf *out)
{
    AUTO(json_freep) json_t *json = json_object();
    json_set_int(json, "format", EVENT_FORMAT);
    json_set_int(json, "time_ms", event->time_ms);
    json_set_int(json, "log_at", (int64_t)event->log_at);
    json_set_text(json, "level", event->level == NOTE_WARNING ? "warning" : "info");
    json_set_text(json, "topic", event->topic);
    json_set_text(json, "text", event->text);
    buf_add_json(out, json);
    buf_addc(out, '\n');
}

bool event_from_json(const json_t *json, struct event *out)
{
    struct event event = {
        .time_ms = json_get_int(json, "time_ms"),
        .log_at = (uint64_t)json_get_int(json, "log_at"),
        .level = streq(json_get_text(json, "level"), "warning") ? NOTE_WARNING : NOTE_INFO,
        .topic = json_get_text(json, "topic"),
        .text = json_get_text(json, "text"),
    };
    if (json_get_int(json, "format") != EVENT_FORMAT || !event.topic || !event.text)
        return false;
    *out = event;
    return true;
}
