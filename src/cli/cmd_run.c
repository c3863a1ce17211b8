#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/follow.h"
#include "cli/plan.h"
#include "cli/term.h"
#include "job/load.h"
#include "watch/watch.h"

static const struct option_row options[] = {
    {"on", 0, "TARGET", "where: local (the default), ssh/HOST or aws[/REGION[/ZONE]]"},
    {"gpu", 0, "NAME[:COUNT]", "ask for GPUs: L4, A100:2, L4,T4, any, or none"},
    {"cpus", 0, "COUNT", "ask for so many cores"},
    {"memory", 0, "GB", "ask for so much memory"},
    {"stack", 0, "PACKAGE", "Python packages to install, instead of the folder's own list"},
    {"env", 'e', "NAME[=VALUE]", "set a variable; without a value, to yours"},
    {"env-file", 0, "FILE", "set the variables of a dotenv file"},
    OPTION_SECRET,
    {"data", 0, "NAME=PATH", "an input folder, file or URL that jobs share"},
    {"keep", 0, "PATTERN", "save only these files, in gitignore's syntax"},
    {"keep-quiet", 0, "TIME", "the time without writes after which files are saved"},
    {"deadline", 0, "TIME", "save and stop so long after now"},
    {"budget", 0, "USD", "the most that rented machines may cost"},
    {"spot", 0, NULL, "rent spot machines"},
    {"image", 0, "NAME", "the AMI that a rented machine starts from"},
    {"subnet", 0, "ID", "rent in this subnet, instead of the default VPC"},
    OPTION_PROFILE,
    {"name", 'n', "NAME", "call the job this"},
    OPTION_OUT,
    OPTION_DETACH,
    {"dry-run", 0, NULL, "show what would be done, and contact nothing"},
    OPTION_YES,
    OPTION_JSON,
    {0},
};

static void flags_release(struct job_flags *flags)
{
    strv_release(&flags->stack);
    strv_release(&flags->keep);
    strv_release(&flags->data);
    strv_release(&flags->envs);
    strv_release(&flags->env_files);
    strv_wipe(&flags->secrets);
}

static struct error *load(const struct call *call, struct spec *spec, struct strv *secrets)
{

    AUTO(flags_release) struct job_flags flags = {
        .path = call_arg(call, 0),
        .command = call->command,
        .name = call_value(call, "name"),
        .on = call_value(call, "on"),
        .gpu = call_value(call, "gpu"),
        .cpus = call_value(call, "cpus"),
        .memory = call_value(call, "memory"),
        .image = call_value(call, "image"),
        .budget = call_value(call, "budget"),
        .deadline = call_value(call, "deadline"),
        .keep_quiet = call_value(call, "keep-quiet"),
        .spot = call_flag(call, "spot"),
    };
    call_values(call, "stack", &flags.stack);
    call_values(call, "keep", &flags.keep);
    call_values(call, "data", &flags.data);
    call_values(call, "env", &flags.envs);
    call_values(call, "env-file", &flags.env_files);
    call_values(call, "secret", &flags.secrets);
    return job_load(&flags, spec, secrets);
}

/* A job has one store, so all its alternatives must be in one place. */
static struct error *choose_target(const struct spec *spec, const char **out)
{
    const char *infra = spec->alternatives.items[0].infra;
    VEC_EACH (wanted, &spec->alternatives)
        if (!streq(wanted->infra, infra))
            return error_hint(
                error_new(ERR_USAGE, "the alternatives in 'resources' name different targets"),
                "choose one with --on");
    *out = infra;
    return NULL;
}

static void note_taken(void *taken, UNUSED const struct index_row *row)
{
    *(bool *)taken = true;
}

static struct error *choose_id(struct session *session, struct record *record)
{
    for (bool taken = true; taken;) {
        replace_string(&record->id, job_id_new(record->spec.name));
        AUTO(job_release) struct job other = {0};
        struct error *err = job_open(session->target->store, record->id, &other);
        taken = !err;
        TRY(error_ignore(err, ERR_NOT_FOUND));
        TRY(index_find(session->index, record->id, note_taken, &taken));
    }
    return NULL;
}

static struct error *agree_and_send(const struct call *call, struct session *session)
{
    struct record *record = &session->job.record;
    const char *out = call_value(call, "out");
    TRY(plan_reach(call, session->target));
    AUTO(upload_release) struct upload upload = {session->target->ops->callers_environment};
    TRY(upload_survey(&record->spec, out, true, &upload));
    TRY(plan_agree(call, session->target, &upload, record));

    TRY(index_open(&session->index));
    session->job.store = session->target->store;
    TRY(choose_id(session, record));
    AUTO(freep) char *usual = xasprintf("gpurig-out/%s", record->id);
    session->out_dir = path_absolute(out ? out : usual);
    term_say("job", "%s on %s", record->id, session->target->name);
    return upload_send(&upload, session->target->store,
                       call_flag(call, "yes") || session->target->ops->rents, record);
}

/* The index comes first, so that no job runs which `ps` does not know of. */
static struct error *submit(struct session *session, const struct strv *secrets)
{
    struct target *target = session->target;
    struct record *record = &session->job.record;
    record->created_ms = clock_wall_ms();
    TRY(session_remember(session));
    struct error *err = target->ops->provide(target, record, secrets);
    if (!err)
        err = watch_submit(target, &session->job);
    if (err && err->kind != ERR_UNREACHABLE && err->kind != ERR_CONFLICT &&
        !session->job.version.text[0])
        error_free(session_erase(session, record->id));
    return error_wrap(err, "cannot start the job");
}

static struct error *cmd_run(struct call *call)
{
    AUTO(session_release) struct session session = {0};
    struct record *record = &session.job.record;
    AUTO(strv_wipe) struct strv secrets = {0};
    const char *where = NULL, *out = call_value(call, "out");
    TRY(load(call, &record->spec, &secrets));
    TRY(choose_target(&record->spec, &where));
    if (out && (!*out || (file_exists(out) && !dir_exists(out))))
        return error_new(ERR_USAGE, "--out must name a folder, and '%s' is none", out);
    TRY(session_target(where, call_value(call, "profile"), &session.target));
    TRY(session.target->ops->check(session.target, &record->spec));
    if (call_flag(call, "dry-run")) {
        AUTO(upload_release) struct upload upload = {session.target->ops->callers_environment};
        TRY(upload_survey(&record->spec, out, false, &upload));
        return plan_print(call, session.target, &upload, record);
    }

    call->status = EXIT_COULD_NOT_RUN;
    TRY(agree_and_send(call, &session));
    TRY(submit(&session, &secrets));
    if (call_flag(call, "detach"))
        TRY(session_remember(&session));
    return follow_to_the_end(&session, 1, call);
}

const struct verb verb_run = {
    .name = "run",
    .usage = "[DIR|FILE] [OPTION...] [-- COMMAND...]",
    .summary = "Run a job, follow it, and bring back its files",
    .examples = "gpurig run -- python train.py --lr 0.01\n"
                "gpurig run examples/rbm --on myserver --gpu any\n"
                "gpurig run --on aws --gpu T4 --spot --budget 5 -- python train.py\n"
                "gpurig run task.yaml --secret HF_TOKEN --deadline 8h --detach",
    .max_args = 1,
    .takes_command = true,
    .options = options,
    .run = cmd_run,
};
