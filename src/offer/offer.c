#include "offer/offer.h"

#include <math.h>

#include "base/text.h"

static json_t *text_or_null(const char *text)
{
    return json_text(*text ? text : NULL);
}

json_t *offer_to_json(const struct offer *offer)
{
    json_t *json = json_object();
    json_set_text(json, "cloud", offer->cloud);
    json_set_text(json, "region", offer->region);
    json_object_set_new(json, "zone", text_or_null(offer->zone));
    json_set_text(json, "type", offer->type);
    json_object_set_new(json, "gpu", text_or_null(offer->gpu));
    json_set_int(json, "gpus", offer->gpus);
    json_set_int(json, "gpu_memory_gib", offer->gpu_memory_gib);
    json_set_int(json, "vcpus", offer->vcpus);
    json_object_set_new(json, "memory_gib", json_real(offer->memory_gib));
    json_set_text(json, "arch", offer->arch);
    json_object_set_new(json, "quota_family", text_or_null(offer->quota_family));
    json_set_text(json, "market", offer->spot ? "spot" : "on-demand");
    json_object_set_new(json, "usd_per_hour", json_real(offer->usd_per_hour));
    json_object_set_new(json, "on_demand_usd_per_hour", json_real(offer->on_demand_usd_per_hour));
    json_set_bool(json, "estimate", offer->estimate);
    return json;
}

static bool is_plain(const char *name)
{
    return !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")];
}

/* A store is not trusted, and these names end up in host names and requests. */
static bool read_name(const json_t *json, const char *key, char *out, size_t size)
{
    const char *text = json_get_text(json, key);
    return !text || (is_plain(text) && text_copy(out, size, text));
}

static bool read_count(const json_t *json, const char *key, int *out)
{
    int64_t count = json_get_int(json, key);
    *out = (int)count;
    return count >= 0 && count <= INT32_MAX;
}

static bool read_amount(const json_t *json, const char *key, double *out)
{
    const json_t *number = json_object_get(json, key);
    *out = json_number_value(number);
    return json_is_number(number) && *out >= 0;
}

struct error *offer_from_json(const json_t *json, struct offer *out)
{
    const char *market = json_get_text(json, "market");
    struct offer offer = {.spot = streq(market, "spot"),
                          .estimate = json_get_bool(json, "estimate")};
    bool sound = read_name(json, "cloud", offer.cloud, sizeof offer.cloud) &&
                 read_name(json, "region", offer.region, sizeof offer.region) &&
                 read_name(json, "zone", offer.zone, sizeof offer.zone) &&
                 read_name(json, "type", offer.type, sizeof offer.type) &&
                 read_name(json, "arch", offer.arch, sizeof offer.arch) &&
                 read_name(json, "gpu", offer.gpu, sizeof offer.gpu) &&
                 read_name(json, "quota_family", offer.quota_family, sizeof offer.quota_family) &&
                 read_count(json, "gpus", &offer.gpus) &&
                 read_count(json, "gpu_memory_gib", &offer.gpu_memory_gib) &&
                 read_count(json, "vcpus", &offer.vcpus) &&
                 read_amount(json, "memory_gib", &offer.memory_gib) &&
                 read_amount(json, "usd_per_hour", &offer.usd_per_hour) &&
                 read_amount(json, "on_demand_usd_per_hour", &offer.on_demand_usd_per_hour);
    if (!sound || !*offer.cloud || !*offer.region || !*offer.type ||
        !(offer.spot || streq(market, "on-demand")))
        return error_new(ERR_CORRUPT, "the description of a rented machine is damaged");
    *out = offer;
    return NULL;
}

const char *offer_place(const struct offer *offer)
{
    return *offer->zone ? offer->zone : offer->region;
}

/* Cents would hide the difference between small machines. */
static void add_price(struct buf *text, double usd)
{
    buf_addf(text, "$%.*f/h", usd < 0.1 ? 3 : 2, usd);
}

char *offer_describe(const struct offer *offer)
{
    struct buf text = {0};
    buf_addf(&text, "%s %s %s, ", offer->cloud, offer_place(offer), offer->type);
    if (offer->gpus)
        buf_addf(&text, "%dx %s, ", offer->gpus, offer->gpu);
    else
        buf_addf(&text, "%d vCPUs, ", offer->vcpus);
    buf_adds(&text, offer->spot ? "spot " : "on-demand ");
    add_price(&text, offer->usd_per_hour);
    if (offer->spot) {
        buf_adds(&text, " (on-demand ");
        add_price(&text, offer->on_demand_usd_per_hour);
        buf_addc(&text, ')');
    }
    if (offer->estimate)
        buf_adds(&text, ", estimated");
    return buf_take(&text);
}

double offer_round_price(double usd)
{
    return round(usd * 1e6) / 1e6;
}

/* Of two pointers into one array, so that their addresses settle a tie. */
static int compare_prices(const void *left, const void *right)
{
    const struct offer *a = *(const struct offer *const *)left;
    const struct offer *b = *(const struct offer *const *)right;
    if (a->usd_per_hour != b->usd_per_hour)
        return a->usd_per_hour < b->usd_per_hour ? -1 : 1;
    return (a > b) - (a < b);
}

void offers_sort(struct offers *offers)
{
    if (offers->len < 2)
        return;
    AUTO(freep) const struct offer **order = xcalloc(offers->len, sizeof(const struct offer *));
    for (size_t i = 0; i < offers->len; i++)
        order[i] = &offers->items[i];
    qsort(order, offers->len, sizeof(const struct offer *), compare_prices);

    struct offers sorted = {0};
    for (size_t i = 0; i < offers->len; i++)
        VEC_PUSH(&sorted, *order[i]);
    offers_release(offers);
    *offers = sorted;
}

void offers_release(struct offers *offers)
{
    free(offers->items);
    *offers = (struct offers){0};
}
