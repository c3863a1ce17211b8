#include "stack/doctor/doctor.h"

#include "base/file.h"
#include "base/proc.h"
#include "stack/doctor/live.h"
#include "stack/doctor/report.h"
#include "stack/probe/python.h"

/* Within a root, the current folder counts only if it is inside. */
static char *current_folder(const struct root *root)
{
    AUTO(freep) char *here = path_absolute(".");
    const char *inside = root->dir ? path_inside(here, root->dir) : here;
    return path_join("/", inside ? inside : "");
}

static struct error *gather(const struct doctor_options *options, struct facts *facts)
{
    struct error *err = root_init(options->root, &facts->root);
    if (err)
        return error_as(
            error_hint(err, "--root takes the folder where a disk is mounted or an image unpacked"),
            ERR_USAGE);
    if (options->live && options->root)
        return error_hint(
            error_new(ERR_USAGE, "nothing under --root is executed, so --live cannot go with it"),
            "run 'gpurig doctor --live' on that machine itself");
    strv_add_all(&facts->env, options->env ? options->env : proc_environment());
    facts->cwd =
        facts_keep(facts, options->cwd ? xstrdup(options->cwd) : current_folder(&facts->root));
    facts_probe(facts);
    return python_probe(facts, &(struct python_request){.python = options->python,
                                                        .stack = options->stack,
                                                        .skip = options->without_python});
}

static void release_all(struct facts *facts)
{
    python_facts_free(facts->python);
    facts_release(facts);
}

struct error *doctor_examine(const struct doctor_options *options, json_t **out)
{
    AUTO(release_all) struct facts facts = {0};
    TRY(gather(options, &facts));

    AUTO(findings_release) struct findings findings = {0};
    AUTO(chain_release) struct chain chain = {0};
    diagnose(&facts, &findings);
    chain_build(&facts, &chain);

    json_t *list = json_array();
    VEC_EACH (finding, &findings)
        json_array_append_new(list, report_finding(finding));
    json_t *live = options->live ? live_check(&facts, &chain, list) : NULL;
    *out = report_new(&facts, &chain, list, live);
    return NULL;
}

json_t *doctor_options_to_json(const struct doctor_options *options)
{
    AUTO(strv_release) struct strv stack = {0};
    strv_add_all(&stack, options->stack);
    json_t *json = json_object();
    json_set_text(json, "root", options->root);
    json_set_text(json, "python", options->python);
    json_set_text(json, "cwd", options->cwd);
    json_object_set_new(json, "stack", json_from_strv(&stack));
    json_set_bool(json, "live", options->live);
    json_set_bool(json, "without_python", options->without_python);
    return json;
}

struct error *doctor_examine_json(const json_t *json, json_t **out)
{
    AUTO(strv_release) struct strv stack = {0};
    json_get_strv(json, "stack", &stack);
    struct doctor_options options = {
        .root = json_get_text(json, "root"),
        .python = json_get_text(json, "python"),
        .cwd = json_get_text(json, "cwd"),
        .stack = strv_argv(&stack),
        .live = json_get_bool(json, "live"),
        .without_python = json_get_bool(json, "without_python"),
    };
    return doctor_examine(&options, out);
}
