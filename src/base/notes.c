#include "base/notes.h"

#include "base/buf.h"

void note(const struct notes *notes, enum note_level level, const char *topic, const char *format,
          ...)
{
    if (!notes)
        return;
    AUTO(buf_release) struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_addv(&text, format, args);
    va_end(args);
    notes->say(notes->context, level, topic, buf_str(&text));
}
