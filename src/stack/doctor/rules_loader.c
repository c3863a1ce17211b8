/* Why a framework's libraries would not load. Each fault gets exactly one cause. */
#include "base/file.h"
#include "base/text.h"
#include "known/libraries.h"
#include "known/version.h"
#include "stack/doctor/remedy_python.h"

struct scene {
    const struct facts *facts;
    const struct framework_facts *framework;
    const struct library_fault *fault;
    const struct library *cure; /* a copy that would do, or NULL */
    struct findings *out;
};

static bool names(const struct scene *scene, const char *prefix)
{
    return scene->fault->name && starts_with(scene->fault->name, prefix);
}

/* The wheel that should have supplied the library, if its file is gone or damaged. */
static const struct dist *negligent_wheel(const struct scene *scene)
{
    const struct library_fault *fault = scene->fault;
    const struct python_facts *python = scene->facts->python;
    if (fault->kind != FAULT_MISSING)
        return fault->kind == FAULT_DAMAGED ? fault->loaded.owner : NULL;
    VEC_EACH (file, &python->recorded)
        if (file->real_size < 0 && streq(path_name(file->path), fault->name))
            return file->owner;

    /* An install that was cut short may not even have left a RECORD. */
    struct known_library known;
    if (!known_library(fault->name, &known))
        return NULL;
    AUTO(freep)
    char *name = xasprintf("%s-cu%d", known.wheel, version_part(scene->framework->cuda, 0));
    const struct dist *wheel = python_dist(python, name);
    VEC_EACH (copy, &fault->copies)
        if (wheel && wheel->site && path_inside(copy->path, wheel->site))
            return NULL;
    return wheel && wheel->info ? wheel : NULL;
}

static const char *cause_of_missing(const struct scene *scene)
{
    const struct facts *facts = scene->facts;
    if (names(scene, "libcuda.so")) {
        /* The driver's own rules speak of its absence. */
        if (scene->cure && !strstr(scene->cure->path, "compat") && !facts->os.wsl)
            return "library-not-on-loader-path";
        return scene->fault->linked && facts->has_gpu == TRI_NO ? "library-missing" : NULL;
    }
    if (negligent_wheel(scene))
        return "wheel-files-missing";
    if (scene->cure)
        return "library-not-on-loader-path";
    if (names(scene, "libmkl"))
        return "mkl-abi";
    return scene->fault->copies.len ? "soname-version-mismatch" : "library-missing";
}

static const char *cause_of_lack(const struct scene *scene)
{
    const char *lacking = scene->fault->detail;
    if (starts_with(lacking, "GLIBC_"))
        return "glibc-too-old";
    if (starts_with(lacking, "GLIBCXX_") || starts_with(lacking, "CXXABI_") ||
        starts_with(lacking, "GCC_"))
        return "libstdcxx-too-old";
    if (starts_with(lacking, "iJIT_") || starts_with(lacking, "mkl_") || names(scene, "libmkl"))
        return "mkl-abi";
    if (names(scene, "libcuda.so"))
        return "driver-too-old";
    /* An older cuDNN of the system's is not in another's way; it is simply the one installed. */
    if (scene->cure && (scene->fault->linked || scene->cure->owner))
        return "library-shadowing";
    return names(scene, "libcudnn") ? "cudnn-older-than-build" : "symbol-missing";
}

static const char *cause_of(const struct scene *scene)
{
    /* Without a GPU, only what stops the import itself is of any account. */
    if (!scene->fault->linked && scene->facts->has_gpu == TRI_NO && !scene->framework->dist->wish)
        return NULL;
    switch (scene->fault->kind) {
    case FAULT_MISSING:
        return cause_of_missing(scene);
    case FAULT_DAMAGED:
        if (names(scene, "libcuda.so") || scene->facts->packages.false_links.len)
            return NULL;
        return negligent_wheel(scene) ? "wheel-files-missing" : "library-damaged";
    case FAULT_EXECUTABLE_STACK:
        return "execstack-refused";
    default:
        return cause_of_lack(scene);
    }
}

/* A toolkit's libraries tend to be missing together, so all but the first share one line. */
static void fold_into_one_line(struct finding *finding, const char *name)
{
    VEC_EACH (line, &finding->evidence) {
        if (starts_with(*line, "likewise ")) {
            AUTO(buf_release) struct buf longer = {0};
            buf_addf(&longer, "%s, ", *line);
            buf_add_printable(&longer, name, false);
            replace_string(line, buf_take(&longer));
            return;
        }
    }
    evidence(finding, "likewise %s", name);
}

/* Opens the finding, with what every fault has as evidence. The text follows a framework's name. */
PRINTF(2, 3) static struct finding *report(const struct scene *scene, const char *format, ...)
{
    const struct library_fault *fault = scene->fault;
    AUTO(buf_release) struct buf what = {0};
    va_list args;
    va_start(args, format);
    buf_addv(&what, format, args);
    va_end(args);
    struct finding *finding = found(scene->out, fault->doubtful ? SEVERITY_WARNING : SEVERITY_ERROR,
                                    "%s %s", title_of(scene->framework).text, what.data);
    if (!finding->evidence.len && finding->link == LINK_CUDA && names(scene, "libcudnn"))
        finding->link = LINK_CUDNN;

    if (fault->kind == FAULT_MISSING && finding->evidence.len) {
        fold_into_one_line(finding, fault->name);
        return finding;
    }

    const char *by = fault->by && fault->linked ? path_name(fault->by) : scene->framework->module;
    if (fault->kind == FAULT_MISSING)
        evidence(finding, "%s needs %s, which is nowhere on the loader's path", by, fault->name);
    else if (fault->by && (fault->kind == FAULT_VERSION || fault->kind == FAULT_SYMBOL))
        evidence(finding, "%s needs %s", fault->by, fault->detail);
    if (fault->loaded.path)
        evidence_of_choice(finding, &fault->loaded);
    if (scene->cure)
        evidence(finding, "%s would do", scene->cure->path);
    else if (fault->kind == FAULT_MISSING && fault->copies.len)
        evidence(finding, "the machine has %s", fault->copies.items->path);
    return finding;
}

static void fix_install_library(struct finding *finding, const struct scene *scene)
{
    const struct framework_facts *framework = scene->framework;
    struct known_library known;
    int major = version_part(framework->cuda, 0);
    bool cudnn = names(scene, "libcudnn");
    if (!known_library(scene->fault->name, &known) || !framework->cuda) {
        fix(finding, "# install the package that provides %s", scene->fault->name);
    } else if (!framework->finds_wheels || major < 11) {
        fix(finding, "# install %s%s%sCUDA %s", cudnn ? "cuDNN " : "",
            cudnn ? framework->cudnn ?: strstr(scene->fault->name, ".so") : "",
            cudnn ? " for " : "", framework->cuda);
    } else if (streq(framework->module, "tensorflow") && !cudnn) {
        AUTO(freep) char *all = xasprintf("tensorflow[and-cuda]==%s", framework->version);
        fix_pip(finding, scene->facts, "install", WORDS(all));
    } else {
        AUTO(buf_release) struct buf wheel = {0};
        buf_adds(&wheel, known.wheel);
        if (major < 13 || cudnn || names(scene, "libnccl") || names(scene, "libnvshmem") ||
            names(scene, "libcusparseLt"))
            buf_addf(&wheel, "-cu%d", major);
        if (cudnn && framework->cudnn)
            buf_addf(&wheel, ">=%s,<%d", framework->cudnn, version_part(framework->cudnn, 0) + 1);
        fix_pip(finding, scene->facts, "install", WORDS("--upgrade", wheel.data));
    }
}

static void files_missing(const struct scene *scene)
{
    const struct dist *wheel = negligent_wheel(scene);
    struct finding *finding =
        report(scene, "cannot load %s: the wheel %s has lost it", scene->fault->name, wheel->name);
    evidence(finding, "%s %s counts as installed, but %s", wheel->name, wheel->version,
             scene->fault->detail ?: "the file is gone");
    fix_reinstall(finding, scene->facts, wheel);
}

static void damaged(const struct scene *scene)
{
    struct finding *finding =
        report(scene, "cannot load %s: %s", scene->fault->name, scene->fault->detail);
    fix(finding, "# reinstall whatever provides %s", scene->fault->loaded.path);
}

static void missing(const struct scene *scene)
{
    struct finding *finding = report(scene, "needs %s, which is not installed", scene->fault->name);
    if (names(scene, "libcuda.so"))
        fix(finding, "# it comes with the driver; with no GPU, use a build for the CPU");
    else
        fix_install_library(finding, scene);
}

static void other_version(const struct scene *scene)
{
    const struct library_fault *fault = scene->fault;
    struct finding *finding =
        report(scene, "needs %s, but only %s is installed", fault->name, fault->copies.items->name);
    const char *theirs = strstr(fault->copies.items->name, ".so.");
    if (streq(scene->framework->module, "cupy") && theirs && version_part(theirs + 4, 0) >= 11) {
        AUTO(freep) char *wheel = xasprintf("cupy-cuda%dx", version_part(theirs + 4, 0));
        fix_pip(finding, scene->facts, "uninstall", WORDS(scene->framework->dist->name));
        fix_pip(finding, scene->facts, "install", WORDS(wheel));
    } else {
        fix_install_library(finding, scene);
    }
}

static void off_path(const struct scene *scene)
{
    const struct library *cure = scene->cure;
    const struct framework_facts *framework = scene->framework;
    struct finding *finding =
        report(scene, "cannot find %s, although it is installed", scene->fault->name);
    AUTO(freep) char *link = path_join(cure->dir, scene->fault->name);
    if (cure->lacks_link) {
        evidence(finding, "there is no link named %s", link);
        fix_command(finding, WORDS("sudo", "ln", "-s", cure->path, link));
    }
    /* A variable would put these wheels before those of every other environment. */
    if (cure->owner && framework->dir && streq(framework->module, "tensorflow") &&
        version_at_least(framework->version, "2.16")) {
        fix_command(finding, WORDS("ln", "-sf", cure->path, framework->dir));
    } else if (scene->facts->python->prefix &&
               path_inside(cure->dir, scene->facts->python->prefix) &&
               !streq(scene->facts->python->kind, "system")) {
        fix_export(finding, "LD_LIBRARY_PATH", cure->dir, true);
    } else {
        AUTO(buf_release) struct buf dir = {0};
        shell_quote(&dir, cure->dir);
        fix(finding, "echo %s | sudo tee -a /etc/ld.so.conf.d/cuda.conf && sudo ldconfig",
            dir.data);
    }
}

static void shadowed(const struct scene *scene)
{
    struct finding *finding = report(scene, "gets the wrong copy of %s", scene->fault->name);
    if (scene->fault->loaded.owner && !scene->cure->owner)
        fix_pip(finding, scene->facts, "uninstall", WORDS(scene->fault->loaded.owner->name));
    else
        fix_dethrone(finding, scene->facts, &scene->fault->loaded);
}

static void old_cudnn(const struct scene *scene)
{
    const struct library_fault *fault = scene->fault;
    struct finding *finding = report(scene, "was built with cuDNN %s, but gets %s",
                                     scene->framework->cudnn ?: "of a later release",
                                     fault->loaded.version ?: "an older one");
    if (scene->cure)
        fix_export(finding, "LD_LIBRARY_PATH", scene->cure->dir, true);
    else
        fix_install_library(finding, scene);
}

static void lacks_symbol(const struct scene *scene)
{
    const struct library_fault *fault = scene->fault;
    struct finding *finding = report(scene, "needs %s, which %s", fault->detail,
                                     fault->name ? "its library lacks" : "no library defines");
    if (names(scene, "libcuda.so"))
        fix_install_driver(finding, scene->facts);
    else if (fault->name)
        fix_install_library(finding, scene);
    else
        fix(finding, "# reinstall %s, so that its parts are of one build",
            scene->framework->module);
}

static void old_glibc(const struct scene *scene)
{
    struct finding *finding =
        report(scene, "needs glibc %s, but this system has %s",
               strchr(scene->fault->detail, '_') + 1, scene->facts->os.glibc ?: "an older one");
    fix(finding, "# use a release of %s that was built for this system, or a newer base image",
        scene->fault->by ? path_name(scene->fault->by) : scene->framework->module);
}

static void old_libstdcxx(const struct scene *scene)
{
    const struct python_facts *python = scene->facts->python;
    struct finding *finding =
        report(scene, "gets a %s that lacks %s", scene->fault->name, scene->fault->detail);
    if (scene->cure && !path_inside(scene->fault->loaded.path, python->prefix ?: "?"))
        fix_export(finding, "LD_PRELOAD", scene->cure->path, true);
    else if (streq(python->kind, "conda"))
        fix(finding, "conda install -c conda-forge --update-deps libstdcxx-ng");
    else
        fix(finding, "# install a newer libstdc++, or use a newer base image");
}

static void mkl_abi(const struct scene *scene)
{
    const struct library_fault *fault = scene->fault;
    struct finding *finding =
        report(scene, "needs %s, which the installed MKL lacks", fault->detail ?: fault->name);
    const struct dist *mkl = python_dist(scene->facts->python, "mkl");
    if (mkl)
        evidence(finding, "mkl is %s", mkl->version);
    fix(finding, "conda install 'mkl<%s'",
        ends_with(fault->name ?: "", ".so.1") ? "2021.4" : "2024.1");
}

static void executable_stack(const struct scene *scene)
{
    struct finding *finding =
        report(scene, "cannot load %s, which asks for an executable stack", scene->fault->name);
    evidence(finding, "glibc %s refuses that, as every release from 2.41 on does",
             scene->facts->os.glibc);
    fix_command(finding, WORDS("patchelf", "--clear-execstack", scene->fault->loaded.path));
    fix(finding, "# or move to a later build of %s", scene->framework->module);
}

static const struct {
    const char *id;
    void (*describe)(const struct scene *);
} causes[] = {
    {"execstack-refused", executable_stack},
    {"glibc-too-old", old_glibc},
    {"libstdcxx-too-old", old_libstdcxx},
    {"wheel-files-missing", files_missing},
    {"library-damaged", damaged},
    {"library-not-on-loader-path", off_path},
    {"soname-version-mismatch", other_version},
    {"library-shadowing", shadowed},
    {"library-missing", missing},
    {"cudnn-older-than-build", old_cudnn},
    {"mkl-abi", mkl_abi},
    {"driver-too-old", lacks_symbol},
    {"symbol-missing", lacks_symbol},
};

/* Reports the faults whose cause is the rule being asked. */
static void faults(const struct facts *facts, struct findings *out)
{
    VEC_EACH (framework, &facts->python->frameworks) {
        VEC_EACH (fault, &framework->faults) {
            struct scene scene = {facts, framework, fault, NULL, out};
            VEC_EACH (copy, &fault->copies)
                if (copy->cures && !scene.cure)
                    scene.cure = copy;
            const char *id = cause_of(&scene);
            for (size_t i = 0; streq(id, out->rule->id) && i < ARRAY_LEN(causes); i++)
                if (streq(causes[i].id, id))
                    causes[i].describe(&scene);
        }
    }
}

/* A library from the same wheel as `shadow`'s loser that was loaded in spite of it, or NULL. */
static const struct library *stranded_sibling(const struct framework_facts *framework,
                                              const struct shadow *shadow)
{
    struct known_library mine, theirs;
    VEC_EACH (library, &framework->libraries)
        if (known_library(shadow->loser.name, &mine) && known_library(library->name, &theirs) &&
            streq(mine.wheel, theirs.wheel) && strstr(library->path, "-packages/nvidia/"))
            return library;
    return NULL;
}

/* A foreign copy may load well and fail later; half of a wheel from elsewhere nearly always does.
 */
static void quiet_shadows(const struct facts *facts, struct findings *out)
{
    VEC_EACH (framework, &facts->python->frameworks) {
        VEC_EACH (shadow, &framework->shadows) {
            const struct library *winner = &shadow->winner, *loser = &shadow->loser;
            bool same_version = winner->version && strchr(winner->version, '.') &&
                                version_in_series(loser->version, winner->version);
            bool differs = winner->size != loser->size ||
                           !version_in_series(loser->version, winner->version ?: "");
            if (same_version || winner->owner || facts->has_gpu == TRI_NO)
                continue;
            const struct library *sibling = stranded_sibling(framework, shadow);
            struct finding *finding =
                found(out, sibling && differs ? SEVERITY_ERROR : SEVERITY_WARNING,
                      "%s gets %s from outside its wheels", title_of(framework).text, winner->name);
            evidence_of_choice(finding, winner);
            evidence(finding, "it wins over %s", loser->path);
            if (sibling)
                evidence(finding, "it must match %s, which is the wheel's", sibling->name);
            fix_dethrone(finding, facts, winner);
        }
    }
}

/* A library that is merely absent from a wheel's RECORD matters less than one that is needed. */
static void other_files_missing(const struct facts *facts, struct findings *out)
{
    VEC_EACH (file, &facts->python->recorded) {
        if (file->real_size >= 0)
            continue;
        const char *name = path_name(file->path);
        bool vital = starts_with(name, "libcudnn") || starts_with(name, "libtorch_cuda.") ||
                     starts_with(name, "libtensorflow") ||
                     starts_with(name, "_pywrap_tensorflow_int") || starts_with(name, "_C.") ||
                     starts_with(name, "libtorch_global") || starts_with(name, "xla_cuda_plugin");
        struct finding *finding = found(out, vital ? SEVERITY_ERROR : SEVERITY_WARNING,
                                        "The wheel %s has lost files", file->owner->name);
        if (finding->evidence.len < 6)
            evidence(finding, "its RECORD lists %s, which is gone", file->path);
        fix_reinstall(finding, facts, file->owner);
    }
}

const struct rule loader_rules[] = {
    {"execstack-refused", LINK_FRAMEWORK, faults},
    {"glibc-too-old", LINK_FRAMEWORK, faults, "libstdcxx-too-old symbol-missing"},
    {"libstdcxx-too-old", LINK_FRAMEWORK, faults, "symbol-missing"},
    {"wheel-files-missing", LINK_CUDA, faults},
    {"wheel-files-missing", LINK_CUDA, other_files_missing, "library-shadowing symbol-missing"},
    {"library-damaged", LINK_CUDA, faults},
    {"soname-version-mismatch", LINK_CUDA, faults},
    {"library-not-on-loader-path", LINK_CUDA, faults},
    {"library-shadowing", LINK_CUDA, faults},
    {"library-shadowing", LINK_CUDA, quiet_shadows},
    {"cudnn-older-than-build", LINK_CUDNN, faults},
    {"library-missing", LINK_CUDA, faults},
    {"mkl-abi", LINK_FRAMEWORK, faults},
    {"driver-too-old", LINK_DRIVER, faults},
    {"symbol-missing", LINK_FRAMEWORK, faults},
    {0},
};
