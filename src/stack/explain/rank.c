#include "stack/explain/rank.h"

#include "base/text.h"
#include "known/table.h"
#include "stack/explain/details.h"

extern const struct known_table log_causes_table, log_signs_table;

enum { MOST_CAUSES = 5 };

/* The meanings of weights, which data/log-signs.tsv gives in percent. */
static const double WORTH_TELLING = 0.15, ALARMING = 0.3, LIKELY = 0.7, SURE = 0.9;
static const double WEIGHT_OF_NAMESAKE = 0.95;

/* In a list of causes, whatever error the doctor finds. */
#define ANY_ERROR "*"

/* One sign's pointing at one cause. */
struct vote {
    char *id;
    double weight;
    const struct sighting *sighting;
};

struct votes {
    VEC(struct vote);
};

static void votes_release(struct votes *votes)
{
    VEC_EACH (vote, votes)
        free(vote->id);
    free(votes->items);
}

static struct vote *find_vote(const struct votes *votes, const char *sign, const char *id)
{
    VEC_EACH (vote, votes)
        if (streq(vote->sighting->sign, sign) && streq(vote->id, id))
            return vote;
    return NULL;
}

/* A sign counts once for a cause, however often it comes. */
static void add_vote(struct votes *votes, const struct sighting *sighting, const char *id,
                     double weight)
{
    struct vote *vote = find_vote(votes, sighting->sign, id);
    if (!vote)
        vote = VEC_PUSH(votes, (struct vote){.id = xstrdup(id), .sighting = sighting});
    if (weight > vote->weight)
        *vote = (struct vote){vote->id, weight, sighting};
}

/* `list` reads "ID:PERCENT ID:PERCENT ...". */
static void add_votes(struct votes *votes, const struct sighting *sighting, const char *list)
{
    AUTO(strv_release) struct strv words = {0};
    strv_split(&words, list, " ");
    VEC_EACH (word, &words) {
        char *percent = *word;
        const char *id = strsep(&percent, ":");
        add_vote(votes, sighting, id, percent ? strtod(percent, NULL) / 100 : 0);
    }
}

static void hear(struct votes *votes, const struct sightings *sightings,
                 const struct sighting *sighting)
{
    AUTO(strv_release) struct strv details = {0};
    details_of_sighting(sightings, sighting, &details);
    KNOWN_EACH (row, &log_signs_table) {
        if (streq(known_text(row, "sign"), sighting->sign) &&
            details_satisfy(&details, known_text(row, "when"))) {
            add_votes(votes, sighting, known_text(row, "causes"));
            return;
        }
    }
    struct known_row namesake;
    if (known_find(&log_causes_table, "id", sighting->sign, &namesake))
        add_vote(votes, sighting, sighting->sign, WEIGHT_OF_NAMESAKE);
}

static struct cause *find_cause(const struct causes *causes, const char *id)
{
    VEC_EACH (cause, causes)
        if (streq(cause->id, id))
            return cause;
    return NULL;
}

/* Signs count as independent witnesses: a cause is false only if each of them is. */
static struct cause tally(const struct votes *votes, const char *id)
{
    struct cause cause = {.id = xstrdup(id)};
    double strongest = -1;
    VEC_EACH (vote, votes) {
        if (!streq(vote->id, id))
            continue;
        cause.weight += (1 - cause.weight) * vote->weight;
        if (vote->weight > strongest) {
            strongest = vote->weight;
            cause.sighting = vote->sighting;
        }
    }
    return cause;
}

/* The doctor can settle what the log allows, but not add what no line of the log points to. */
static void confirm(struct causes *causes, const struct votes *votes, const json_t *finding)
{
    const char *id = json_get_text(finding, "id"), *severity = json_get_text(finding, "severity");
    if (!id || streq(severity, "info"))
        return;
    struct cause *cause = find_cause(causes, id);
    VEC_EACH (vote, votes)
        if (!cause && streq(vote->id, ANY_ERROR) && streq(severity, "error"))
            cause = VEC_PUSH(causes, (struct cause){xstrdup(id), 0, vote->sighting});
    if (cause && !cause->finding)
        cause->finding = finding;
}

static bool shares_sign(const struct votes *votes, const struct cause *a, const struct cause *b)
{
    return streq(a->sighting->sign, b->sighting->sign) ||
           find_vote(votes, b->sighting->sign, a->id);
}

/* What the log makes sure stays ahead of a confirmed cause that is another matter. */
static double standing(const struct cause *cause)
{
    if (!cause->finding)
        return cause->weight;
    return cause->weight >= ALARMING ? 1 + cause->weight : SURE - 0.1 + cause->weight / 10;
}

static int by_standing(const void *left, const void *right)
{
    const struct cause *a = left, *b = right;
    if (standing(a) != standing(b))
        return standing(a) > standing(b) ? -1 : 1;
    if (a->sighting != b->sighting)
        return a->sighting < b->sighting ? -1 : 1;
    return strcmp(a->id, b->id);
}

static bool is_vague(const struct votes *votes, const struct cause *cause)
{
    return cause->weight < LIKELY && find_vote(votes, cause->sighting->sign, ANY_ERROR);
}

/* Whether a better cause accounts for the sign that this one rests on. */
static bool is_explained_away(const struct causes *causes, const struct votes *votes,
                              const struct cause *cause)
{
    if (cause->finding)
        return false;
    VEC_EACH (other, causes) {
        bool settles =
            other->finding ? cause->weight < SURE : other->weight >= SURE && cause->weight < LIKELY;
        if (other != cause && settles && shares_sign(votes, other, cause))
            return true;
        if (is_vague(votes, cause) && !is_vague(votes, other) && other->weight >= ALARMING)
            return true;
    }
    return false;
}

static bool raises_alarm(const struct votes *votes)
{
    VEC_EACH (vote, votes)
        if (vote->weight >= ALARMING)
            return true;
    return false;
}

void rank_causes(const struct sightings *sightings, const json_t *findings, struct causes *out)
{
    AUTO(votes_release) struct votes votes = {0};
    VEC_EACH (sighting, sightings)
        hear(&votes, sightings, sighting);
    if (!raises_alarm(&votes))
        return;

    AUTO(causes_release) struct causes all = {0};
    VEC_EACH (vote, &votes)
        if (!streq(vote->id, ANY_ERROR) && !find_cause(&all, vote->id))
            VEC_PUSH(&all, tally(&votes, vote->id));
    for (size_t i = 0; i < json_array_size(findings); i++)
        confirm(&all, &votes, json_array_get(findings, i));
    if (all.len)
        qsort(all.items, all.len, sizeof *all.items, by_standing);

    VEC_EACH (cause, &all)
        if (out->len < MOST_CAUSES && standing(cause) >= WORTH_TELLING &&
            !is_explained_away(&all, &votes, cause))
            VEC_PUSH(out, *cause)->id = xstrdup(cause->id);
}

void causes_release(struct causes *causes)
{
    VEC_EACH (cause, causes)
        free(cause->id);
    free(causes->items);
    *causes = (struct causes){0};
}

const char *cause_certainty(const struct cause *cause)
{
    if (cause->finding)
        return "confirmed";
    return cause->weight >= LIKELY ? "likely" : "possible";
}
