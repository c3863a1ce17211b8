/*
 * The tables under data/, compiled in. data/NAME.tsv is declared where it is read, as
 * `extern const struct known_table NAME_table`. Cells live as long as the program.
 */
#pragma once

#include "base/mem.h"

struct known_table {
    const char *name;
    const char *dated; /* YYYY-MM-DD */
    size_t columns, rows;
    const char *text;
    const uint32_t *offsets; /* into `text`: the headings, then each row */
};

struct known_row {
    const struct known_table *table;
    size_t index;
};

/* Runs the statement that follows with `row` as each row of a table in turn. */
#define KNOWN_EACH(row, of) \
    for (struct known_row row = {(of), 0}; (row).index < (row).table->rows; (row).index++)

/* "" for an empty cell. Asking for a column that the table lacks is a bug, and aborts. */
const char *known_text(struct known_row row, const char *column);

/* NULL for an empty cell. */
const char *known_text_or_null(struct known_row row, const char *column);

/* 0 for an empty cell. */
int known_int(struct known_row row, const char *column);
double known_number(struct known_row row, const char *column);

/* Finds the first row whose cell in `column` is `text`. */
bool known_find(const struct known_table *table, const char *column, const char *text,
                struct known_row *out);
