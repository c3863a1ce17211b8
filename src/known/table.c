#include "known/table.h"

#include <stdio.h>

#include "base/text.h"

const char *known_text(struct known_row row, const char *column)
{
    const struct known_table *table = row.table;
    for (size_t i = 0; i < table->columns; i++)
        if (streq(table->text + table->offsets[i], column))
            return table->text + table->offsets[(row.index + 1) * table->columns + i];
    fprintf(stderr, "gpurig: table '%s' has no column '%s'\n", table->name, column);
    abort();
}

const char *known_text_or_null(struct known_row row, const char *column)
{
    const char *text = known_text(row, column);
    return *text ? text : NULL;
}

int known_int(struct known_row row, const char *column)
{
    return (int)strtol(known_text(row, column), NULL, 10);
}

double known_number(struct known_row row, const char *column)
{
    return strtod(known_text(row, column), NULL);
}

bool known_find(const struct known_table *table, const char *column, const char *text,
                struct known_row *out)
{
    KNOWN_EACH (row, table) {
        if (streq(known_text(row, column), text)) {
            *out = row;
            return true;
        }
    }
    return false;
}
