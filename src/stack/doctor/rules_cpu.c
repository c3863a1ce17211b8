/* A build and a CPU whose instructions differ. */
#include "base/text.h"
#include "known/version.h"
#include "stack/doctor/remedy_python.h"

static bool is_published_build(const struct framework_facts *framework)
{
    return !framework->dist->conda_build && !strchr(framework->version ?: "", '+');
}

static void lacks_avx(const struct facts *facts, struct findings *out)
{
    if (!facts->os.cpu_flags.len || strv_has(&facts->os.cpu_flags, "avx"))
        return;
    VEC_EACH (framework, &facts->python->frameworks) {
        bool tensorflow = streq(framework->module, "tensorflow") && is_published_build(framework) &&
                          version_at_least(framework->version, "1.6");
        if (!tensorflow && !(streq(framework->module, "jax") && !framework->dist->conda_build))
            continue;
        struct finding *finding = found(out, SEVERITY_ERROR, "%s needs AVX, which this CPU lacks",
                                        title_of(framework).text);
        evidence(finding,
                 "/proc/cpuinfo has no avx flag, so the import dies of an illegal instruction");
        fix(finding,
            "# in a virtual machine, pass the host's CPU through; else build %s from source",
            framework->module);
    }
}

static void unused_avx2(const struct facts *facts, struct findings *out)
{
    const struct framework_facts *tensorflow = python_framework(facts->python, "tensorflow");
    if (!tensorflow || !is_published_build(tensorflow) || !strv_has(&facts->os.cpu_flags, "avx2"))
        return;
    struct finding *finding =
        found(out, SEVERITY_INFO, "This CPU has AVX2, which %s is not built for",
              title_of(tensorflow).text);
    evidence(finding, "the published wheels go no further than AVX; work on the GPU is unaffected");
    fix(finding, "# for faster work on the CPU, build it from source with -march=native");
}

const struct rule cpu_rules[] = {
    {"cpu-lacks-avx", LINK_FRAMEWORK, lacks_avx},
    {"cpu-features-unused", LINK_HOST, unused_avx2},
    {0},
};
