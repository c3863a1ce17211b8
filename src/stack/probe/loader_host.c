/* The parts of the loader's behaviour that come from the machine. */
#include "base/text.h"
#include "known/version.h"
#include "stack/probe/loader.h"

enum { MAX_CACHE_BYTES = 32 << 20 };

static const struct architecture {
    unsigned machine;
    const char *platform, *debian_lib, *loader;
} architectures[] = {
    {EM_X86_64, "x86_64", "lib/x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2"},
    {EM_AARCH64, "aarch64", "lib/aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1"},
};

/* Each level needs those before it too. */
static const struct level {
    const char *name, *flags;
} levels[] = {
    {"x86-64-v2", "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3"},
    {"x86-64-v3", "avx avx2 bmi1 bmi2 f16c fma abm movbe"},
    {"x86-64-v4", "avx512f avx512bw avx512cd avx512dq avx512vl"},
};

static const struct architecture *architecture_of(const struct root *root)
{
    for (size_t i = 0; i < ARRAY_LEN(architectures); i++)
        if (root_exists(root, architectures[i].loader))
            return &architectures[i];
#ifdef __aarch64__
    return &architectures[1];
#else
    return &architectures[0];
#endif
}

static bool has_level(const struct os_facts *os, const struct level *level)
{
    AUTO(strv_release) struct strv flags = {0};
    strv_split(&flags, level->flags, " ");
    VEC_EACH (flag, &flags)
        if (!strv_has(&os->cpu_flags, *flag))
            return false;
    return true;
}

static bool glibc_from(const struct os_facts *os, const char *version)
{
    return os->glibc && version_compare(os->glibc, version) >= 0;
}

static void read_cpu(const struct os_facts *os, struct loader_host *host)
{
    const char *plain = host->platform;
    size_t reached = 0;
    while (reached < ARRAY_LEN(levels) && has_level(os, &levels[reached]))
        reached++;
    if (reached >= 2 && os->cpu && strstr(os->cpu, "Intel") && glibc_from(os, "2.26"))
        host->platform = "haswell";
    while (reached && glibc_from(os, "2.33"))
        strv_add(&host->hwcaps, levels[--reached].name);
    if (os->glibc && !glibc_from(os, "2.37"))
        strv_add_all(&host->old_subdirs, WORDS("tls", host->platform, plain));
}

/* These are compiled into the loader, and differ between Debian's family and the rest. */
static void read_default_dirs(const struct architecture *arch, struct loader_host *host)
{
    AUTO(freep) char *lib = xasprintf("/%s", arch->debian_lib);
    AUTO(freep) char *usr_lib = xasprintf("/usr/%s", arch->debian_lib);
    const struct root *root = &host->facts->root;
    host->lib = root_is_dir(root, lib) || root_is_dir(root, usr_lib) ? arch->debian_lib : "lib64";
    strv_addf(&host->default_dirs, "/%s", host->lib);
    strv_addf(&host->default_dirs, "/usr/%s", host->lib);
    strv_add_all(&host->default_dirs, WORDS("/lib", "/usr/lib"));
}

void loader_host_read(const struct facts *facts, struct loader_host *out)
{
    const struct architecture *arch = architecture_of(&facts->root);
    *out = (struct loader_host){.facts = facts, .machine = arch->machine};
    out->platform = arch->platform;
    read_cpu(&facts->os, out);
    read_default_dirs(arch, out);

    ldcache_configured_dirs(&facts->root, &out->configured_dirs);
    out->has_cache =
        root_read(&facts->root, "/etc/ld.so.cache", MAX_CACHE_BYTES, &out->cache_bytes) &&
        ldcache_parse(out->cache_bytes.data, out->cache_bytes.len, &out->cache);

    const char *tunables = facts_env(facts, "GLIBC_TUNABLES");
    out->refuses_executable_stack =
        glibc_from(&facts->os, "2.41") && !(tunables && strstr(tunables, "glibc.rtld.execstack=2"));
}

void loader_host_release(struct loader_host *host)
{
    strv_release(&host->hwcaps);
    strv_release(&host->old_subdirs);
    strv_release(&host->default_dirs);
    strv_release(&host->configured_dirs);
    ldcache_release(&host->cache);
    buf_release(&host->cache_bytes);
}
