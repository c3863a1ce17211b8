/* The job file that `gpurig init` writes: what was found, and the commonest keys as comments. */
#include <ctype.h>
#include <strings.h>

#include "base/json.h"
#include "base/text.h"
#include "job/survey.h"

static bool needs_quotes(const char *text)
{
    if (strcasecmp(text, "null") == 0 || ends_with(text, " ") || strchr(" -", text[0]))
        return true;
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(" _-./", *c))
            return true;
    return false;
}

/* YAML reads a JSON string as JSON does. */
static void add_scalar(struct buf *out, const char *text)
{
    AUTO(json_freep) json_t *quoted = json_text(text);
    if (needs_quotes(text))
        buf_add_json(out, quoted);
    else
        buf_adds(out, text);
}

static void add_stack(struct buf *out, const struct survey *survey)
{
    AUTO(freep) char *packages = strv_join(&survey->packages, ", ");
    if (survey->requirements)
        buf_addf(out, "\n# Python packages come from %s.\n", survey->requirements);
    else if (survey->packages.len)
        buf_addf(out, "\n# From the scripts' imports. Add any that are missing.\nstack: [%s]\n",
                 packages);
    else
        buf_adds(out, "\n# Python and its packages:\n# stack: [python=3.12, torch]\n");
}

static void add_data(struct buf *out, const struct survey *survey)
{
    if (survey->inputs.len)
        buf_adds(out, "\n# Large inputs: sent once, shared between jobs, never saved or pulled.\n"
                      "# Remove any that the job writes to.\ndata:\n");
    VEC_EACH (input, &survey->inputs) {
        AUTO(freep) char *source = xasprintf("./%s", *input);
        buf_adds(out, "  ");
        add_scalar(out, *input);
        buf_adds(out, ": ");
        add_scalar(out, source);
        buf_addc(out, '\n');
    }
}

static void add_run(struct buf *out, const char *script)
{
    if (!script) {
        buf_adds(out,
                 "\n# No script was found: put the job's command here.\nrun: python train.py\n");
        return;
    }
    AUTO(freep) char *path = xasprintf("%s%s", script[0] == '-' ? "./" : "", script);
    AUTO(freep) char *line = shell_line(WORDS(ends_with(path, ".sh") ? "bash" : "python", path));
    buf_adds(out, "\nrun: ");
    add_scalar(out, line);
    buf_addc(out, '\n');
}

char *survey_draft(const struct survey *survey)
{
    struct buf out = {0};
    buf_adds(
        &out,
        "# 'gpurig run' runs this job. What it writes in its folder is saved and brought home.\n"
        "name: ");
    add_scalar(&out, survey->name);
    buf_addc(&out, '\n');
    add_stack(&out, survey);
    add_data(&out, survey);
    buf_adds(&out, "\n# To insist on a GPU (any, L4, A100:2), and to stop in time:\n"
                   "# resources: {accelerators: any}\n"
                   "# limits: {deadline: 8h}\n");
    add_run(&out, survey->script);
    return buf_take(&out);
}
