/* Reads YAML into a tree. */
#pragma once

#include "job/file/tree.h"

/* The limits that the manual states. Values and their bytes are counted after aliases expand. */
enum {
    JOB_FILE_MOST_BYTES = 1 << 20,
    JOB_FILE_MOST_DEPTH = 32,
    JOB_FILE_MOST_VALUES = 10000,
    JOB_FILE_MOST_EXPANDED_BYTES = 4 << 20,
};

/*
 * Gives the list of a file's documents, less the empty ones, with aliases and merge keys expanded.
 * The nodes borrow `path`. Errors are ERR_USAGE and quote no value, since any may be a secret.
 */
MUST_USE struct error *parse_yaml_file(struct tree *tree, const char *path, struct node **out);
