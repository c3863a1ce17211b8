/* Asks the doctor about a log's causes, unless the log is from another machine. */
#include "stack/explain/explain.h"

#include "base/file.h"
#include "base/text.h"

static bool has_capability(const json_t *gpus, const char *capability)
{
    size_t i;
    const json_t *gpu;
    json_array_foreach (gpus, i, gpu)
        if (!capability || streq(json_get_text(gpu, "capability"), capability))
            return true;
    return false;
}

/* The system's own Python is on every machine, and so tells nothing. */
static bool is_own_environment(const char *folder)
{
    AUTO(freep) char *python = folder ? path_join(folder, "bin/python") : NULL;
    return python && !path_inside(folder, "/usr") && file_exists(python);
}

/* The doctor's report if nothing in the log speaks of another machine; else NULL. */
static json_t *examine_if_local(const json_t *origin)
{
    const char *python = json_get_text(origin, "python");
    if (python && !dir_exists(python))
        return NULL;

    struct doctor_options options = {.python = is_own_environment(python) ? python : NULL};
    AUTO(json_freep) json_t *report = NULL;
    if (error_failed(doctor_examine(&options, &report)))
        return NULL;

    /* People read a server's logs on a laptop, whose lack of a GPU proves nothing. */
    const json_t *gpus = json_object_get(json_object_get(report, "facts"), "gpus");
    const char *capability = json_get_text(origin, "capability");
    bool is_local = has_capability(gpus, capability) || (options.python && !capability);
    return is_local ? TAKE(report) : NULL;
}

struct error *explain_consult(struct explain *explain, const struct doctor_options *machine,
                              json_t **out)
{
    AUTO(json_freep) json_t *alone = explain_finish(explain, NULL);
    AUTO(json_freep) json_t *report = NULL;
    if (machine)
        TRY(doctor_examine(machine, &report));
    else if (json_array_size(json_object_get(alone, "causes")))
        report = examine_if_local(json_object_get(alone, "origin"));
    *out = report ? explain_finish(explain, report) : TAKE(alone);
    return NULL;
}
