#include "stack/explain/explain.h"

#include "base/text.h"
#include "stack/explain/advice.h"
#include "stack/explain/details.h"
#include "stack/explain/rank.h"

struct explain {
    struct lines lines;
    struct scan *scan;
};

static void pass_line(void *scan, const struct line *line)
{
    scan_add(scan, line);
}

struct explain *explain_new(void)
{
    struct explain *explain = xcalloc(1, sizeof *explain);
    explain->scan = scan_new();
    explain->lines.take = pass_line;
    explain->lines.context = explain->scan;
    return explain;
}

void explain_free(struct explain *explain)
{
    if (explain)
        scan_free(explain->scan);
    free(explain);
}

void explain_feed(struct explain *explain, const void *data, size_t len)
{
    lines_feed(&explain->lines, data, len);
}

static json_t *cause_to_json(const struct cause *cause, const struct sightings *sightings)
{
    AUTO(strv_release) struct strv details = {0}, evidence = {0}, fix = {0};
    details_of_sighting(sightings, cause->sighting, &details);

    /* The doctor has seen the files, so its words are the more exact. */
    AUTO(freep) char *summary = xstrdup(json_get_text(cause->finding, "summary"));
    json_get_strv(cause->finding, "evidence", &evidence);
    json_get_strv(cause->finding, "fix", &fix);
    if (!summary)
        summary = advice_summary(cause->id, &details);
    if (!fix.len)
        advice_fix(cause->id, &details, &fix);

    json_t *json = json_object();
    json_set_text(json, "id", cause->id);
    json_set_text(json, "certainty", cause_certainty(cause));
    json_set_text(json, "summary", summary);
    json_set_text(json, "line", cause->sighting->line);
    json_set_int(json, "line_number", (int64_t)cause->sighting->line_number);
    json_object_set_new(json, "evidence", json_from_strv(&evidence));
    json_object_set_new(json, "fix", json_from_strv(&fix));
    return json;
}

static json_t *origin_to_json(const struct sightings *sightings)
{
    AUTO(strv_release) struct strv details = {0};
    details_of_log(sightings, &details);
    json_t *json = json_object();
    for (const char *const *name = WORDS("gpu", "capability", "driver", "cuda", "python"); *name;
         name++)
        json_set_text(json, *name, strv_get(&details, *name));
    return json;
}

json_t *explain_finish(struct explain *explain, const json_t *report)
{
    lines_finish(&explain->lines);
    const struct sightings *sightings = scan_finish(explain->scan);
    AUTO(causes_release) struct causes causes = {0};
    rank_causes(sightings, json_object_get(report, "findings"), &causes);

    json_t *json = json_object(), *list = json_array();
    VEC_EACH (cause, &causes)
        json_array_append_new(list, cause_to_json(cause, sightings));
    json_object_set_new(json, "causes", list);
    json_set_int(json, "lines", (int64_t)explain->lines.ended);
    json_set_bool(json, "doctor", report != NULL);
    json_object_set_new(json, "origin", origin_to_json(sightings));
    return json;
}
