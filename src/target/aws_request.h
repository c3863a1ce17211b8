/* Makes the RunInstances request for one choice, looking up what it needs in that region. */
#pragma once

#include "target/aws.h"

/* What has been looked up so far. Zero is nothing. */
struct lookups {
    json_t *known;
};

struct order {
    const struct record *record;
    const json_t *choice; /* one of the terms' */
    struct offer offer;   /* its offer */
    const char *token;
    double bid_usd_per_hour; /* for a spot machine */
    int64_t until_ms;        /* when the machine switches itself off unless its agent has come up */
};

/* Appends the zones of a region in which a machine could be put. */
MUST_USE struct error *request_zones(struct aws_target *self, struct lookups *lookups,
                                     const struct record *record, const char *region,
                                     struct strv *out);

/* Sets *disk_gb to the size that is asked for, which the image may have raised. */
MUST_USE struct error *request_make(struct aws_target *self, struct lookups *lookups,
                                    const struct order *order, json_t **out, int *disk_gb);
void lookups_release(struct lookups *lookups);
