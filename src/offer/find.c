/* Gathers what the query's regions sell, keeps what suits, and ranks it. */
#include <strings.h>

#include "base/text.h"
#include "cloud/aws.h"
#include "offer/estimate.h"
#include "offer/live.h"
#include "offer/miss.h"
#include "offer/place.h"
#include "offer/wish.h"

static void add_estimates(const struct offer_query *query, const struct strv *regions,
                          const struct offers *types, struct offers *out)
{
    VEC_EACH (region, regions)
        VEC_EACH (type, types) {
            struct offer offer = *type;
            TEXT_SET(offer.zone, query->zone);
            if (estimate_aws_price(&offer, *region, query->spot))
                VEC_PUSH(out, offer);
        }
}

static bool has_type(const struct offers *types, const char *name)
{
    VEC_EACH (type, types)
        if (strcasecmp(type->type, name) == 0)
            return true;
    return false;
}

/* Only types that could suit are asked about. The others serve to explain an empty result. */
static struct error *gather_aws(const struct offer_query *query, struct aws *aws,
                                const struct notes *notes, struct offers *out)
{
    AUTO(strv_release) struct strv regions = {0};
    AUTO(offers_release) struct offers types = {0}, asked = {0}, estimated = {0};
    place_regions(query, "aws", &regions);
    estimate_aws_types(&types);

    const char *named = query->instance_type;
    if (aws && named && strchr(named, '.') && !has_type(&types, named) &&
        !error_failed(miss_retired(query)))
        TRY(live_describe_type(aws, &regions, named, &types));

    VEC_EACH (type, &types) {
        bool could_suit = !(wishes_unmet(query, type) & ~(unsigned)UNMET_EXACT);
        VEC_PUSH(aws && could_suit ? &asked : &estimated, *type);
    }
    if (asked.len && regions.len)
        live_offers(aws, query, &regions, &asked, notes, out);
    add_estimates(query, &regions, &estimated, out);
    return NULL;
}

/* Everything in the query's regions, cheapest first. `aws` is NULL, or has a login. */
static struct error *gather(const struct offer_query *query, struct aws *aws,
                            const struct notes *notes, struct offers *out)
{
    TRY(gather_aws(query, aws, notes, out));
    AUTO(strv_release) struct strv regions = {0};
    place_regions(query, "gcp", &regions);
    VEC_EACH (region, &regions)
        estimate_gcp(*region, query->zone, query->spot, out);
    offers_sort(out);
    return NULL;
}

/* Appends those that fail no wish but the `relaxed` ones, and tells whether there were any. */
static bool keep(const struct offer_query *query, const struct offers *offers, unsigned relaxed,
                 struct offers *out)
{
    size_t before = out->len;
    VEC_EACH (offer, offers)
        if (!(wishes_unmet(query, offer) & ~relaxed))
            VEC_PUSH(out, *offer);
    return out->len > before;
}

static struct error *explain_nothing(const struct offer_query *query, const struct offers *near)
{
    /* AWS was asked about a region that the tables lack, in case it is new. It was not. */
    if (!near->len)
        TRY(place_check(query, false));
    struct offer_query everywhere = {.all_regions = true, .spot = query->spot};
    AUTO(offers_release) struct offers far = {0};
    TRY(gather(&everywhere, NULL, NULL, &far));
    return miss_explain(query, near, &far);
}

static void note_retired(const struct offer_query *query, const struct notes *notes)
{
    AUTO(error_freep) struct error *retired = miss_retired(query);
    if (retired)
        note(notes, NOTE_INFO, "offer", "%s;\n%s", retired->message, retired->hint);
}

struct error *offers_find(const struct offer_query *query, struct aws *aws,
                          const struct notes *notes, struct offers *out)
{
    struct offer_query full = *query;
    if (aws && !full.home_region)
        full.home_region = aws_default_region(aws);
    bool live = aws && aws_has_login(aws);
    TRY(place_check(&full, live));

    AUTO(offers_release) struct offers all = {0};
    TRY(gather(&full, live ? aws : NULL, notes, &all));
    if (!keep(&full, &all, 0, out)) {
        if (!keep(&full, &all, UNMET_EXACT, out))
            return explain_nothing(&full, &all);
        note(notes, NOTE_INFO, "offer",
             "no machine has exactly those cores and that memory, so larger ones are taken");
    }
    note_retired(&full, notes);
    return NULL;
}
