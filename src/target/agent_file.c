#include "target/agent_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/platform.h"
#include "base/text.h"

static struct error *identify(const char *path, struct agent_file *out)
{
    AUTO(closep) int fd = -1;
    TRY(file_open(path, O_RDONLY, 0, &fd));
    struct stat st;
    void *bytes = fstat(fd, &st) < 0
                      ? MAP_FAILED
                      : mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return error_errno("cannot read '%s'", path);
    *out = (struct agent_file){xstrdup(path), hash_name(hash_of(bytes, (size_t)st.st_size))};
    munmap(bytes, (size_t)st.st_size);
    return NULL;
}

struct error *agent_file_self(struct agent_file *out)
{
    return identify(platform_self(), out);
}

static char *installed_path(const char *arch)
{
    AUTO(freep) char *self = realpath(platform_self(), NULL);
    AUTO(freep) char *bin = path_parent(self ? self : "");
    return xasprintf("%s/../libexec/gpurig/gpurig-linux-%s", bin, arch);
}

struct error *agent_file_for(const char *arch, struct agent_file *out)
{
    const char *named = getenv("GPURIG_AGENT");
    if (named && *named)
        return error_wrap(identify(named, out), "cannot use GPURIG_AGENT");

    struct utsname here;
    bool on_linux = uname(&here) == 0 && streq(here.sysname, "Linux");
    if (!arch)
        arch = on_linux ? here.machine : "x86_64";
    bool fits = on_linux && streq(here.machine, arch);
    AUTO(freep) char *installed = installed_path(arch);
    if (fits && (platform_is_static() || !file_exists(installed)))
        return agent_file_self(out);
    return error_hint(
        error_wrap(identify(installed, out), "there is no agent for Linux on %s", arch),
        "build gpurig on such a machine, and name that file in GPURIG_AGENT");
}

static bool is_built_for(const char *path, const char *arch)
{
    enum { MACHINE_AT = 18, MACHINE_X86_64 = 62, MACHINE_AARCH64 = 183 }; /* in an ELF header */

    AUTO(closep) int fd = -1;
    AUTO(buf_release) struct buf head = {0};
    if (error_failed(file_open(path, O_RDONLY, 0, &fd)) || !fd_read(fd, MACHINE_AT + 1, &head))
        return false;
    return head.len > MACHINE_AT && starts_with(head.data, "\177ELF") &&
           (unsigned char)head.data[MACHINE_AT] ==
               (streq(arch, "aarch64") ? MACHINE_AARCH64 : MACHINE_X86_64);
}

bool agent_file_is_at_hand(const char *arch)
{
    const char *named = getenv("GPURIG_AGENT");
    if (named && *named)
        return is_built_for(named, arch);
    AUTO(freep) char *installed = installed_path(arch);
    return is_built_for(installed, arch) || is_built_for(platform_self(), arch);
}

void agent_file_release(struct agent_file *file)
{
    replace_string(&file->path, NULL);
}
