/* Copies of libcuda that are not the driver's, and win over it. */
#include "base/text.h"
#include "known/version.h"
#include "stack/doctor/remedy_python.h"

static bool is_stub(const struct library *library)
{
    return library->path && (strstr(library->path, "/stubs/") || ends_with(library->dir, "/stubs"));
}

static void stub_libcuda(const struct facts *facts, struct findings *out)
{
    const struct python_facts *python = facts->python;
    const struct library *stub =
        is_stub(&python->libcuda) ? &python->libcuda : &python->libcuda_unversioned;
    if (!is_stub(stub) || facts->has_gpu == TRI_NO)
        return;
    /* Frameworks ask for libcuda.so.1; Numba and some others ask for libcuda.so. */
    bool spared = stub != &python->libcuda && python->libcuda.path &&
                  (python->frameworks.len || !python->examined) && !python_dist(python, "numba");
    struct finding *finding =
        found(out, spared ? SEVERITY_WARNING : SEVERITY_ERROR,
              "%s is the toolkit's stub, which is for linking and cannot reach a GPU", stub->name);
    evidence_of_choice(finding, stub);
    VEC_EACH (real, &facts->driver.libcuda_copies)
        evidence(finding, "the driver's own is %s", *real);
    fix_dethrone(finding, facts, stub);
}

static void compat_libcuda(const struct facts *facts, struct findings *out)
{
    const struct library *compat = &facts->python->libcuda;
    const char *driver = facts->driver.version;
    if (!compat->path || !strstr(compat->path, "compat") || facts->os.jetson ||
        streq(compat->version, driver))
        return;
    const struct pci_gpu *refusing = NULL;
    VEC_EACH (gpu, &facts->gpus)
        if (!gpu->hidden && !gpu->data_centre && gpu->capability)
            refusing = gpu;
    bool older =
        driver && version_part(compat->version, 1) && version_compare(compat->version, driver) < 0;
    if (!older && !refusing)
        return;

    struct finding *finding =
        older ? found(out, SEVERITY_ERROR,
                      "A forward-compatibility libcuda that is older than the driver wins over it")
              : found(out, SEVERITY_ERROR,
                      "A forward-compatibility libcuda is loaded, which the %s does not allow",
                      refusing->name);
    evidence_of_choice(finding, compat);
    evidence(finding, "the driver is %s, so CUDA fails with error %d", driver ?: "another",
             older ? 803 : 804);
    fix_dethrone(finding, facts, compat);
}

const struct rule libcuda_rules[] = {
    {"stub-libcuda", LINK_DRIVER, stub_libcuda},
    {"compat-libcuda", LINK_DRIVER, compat_libcuda, "driver-library-mismatch"},
    {0},
};
