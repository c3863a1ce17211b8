/* How a room that prints nothing tells its caller's user what is going on. */
#pragma once

#include "base/mem.h"

enum note_level { NOTE_INFO, NOTE_WARNING };

struct notes {
    /* `topic` is one short word, such as "stack". */
    void (*say)(void *context, enum note_level level, const char *topic, const char *text);
    void *context;
};

/* `notes` may be NULL. */
PRINTF(4, 5)
void note(const struct notes *notes, enum note_level level, const char *topic, const char *format,
          ...);
