/* Whose processes are on the GPUs. */
#include "stack/probe/gpus.h"

#include <pwd.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

enum { ENVIRONMENT_LIMIT = 4 << 20 };

static char *user_of(int pid)
{
    AUTO(freep) char *path = xasprintf("/proc/%d", pid);
    struct stat status;
    if (stat(path, &status) != 0)
        return NULL;
    const struct passwd *entry = getpwuid(status.st_uid);
    return entry ? xstrdup(entry->pw_name) : xasprintf("%u", (unsigned)status.st_uid);
}

static char *job_of(int pid)
{
    AUTO(freep) char *path = xasprintf("/proc/%d/environ", pid);
    AUTO(buf_release) struct buf environment = {0};
    if (error_failed(file_read(path, ENVIRONMENT_LIMIT, &environment)))
        return NULL;
    for (size_t at = 0; at < environment.len; at += strlen(environment.data + at) + 1) {
        const char *id = skip_prefix(environment.data + at, "GPURIG_JOB_ID=");
        if (id)
            return xstrdup(id);
    }
    return NULL;
}

void gpus_find_owners(struct gpus *gpus)
{
    VEC_EACH (gpu, gpus) {
        VEC_EACH (process, &gpu->processes) {
            replace_string(&process->user, user_of(process->pid));
            replace_string(&process->job_id, job_of(process->pid));
        }
    }
}
