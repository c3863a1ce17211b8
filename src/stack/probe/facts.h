/*
 * What a machine's files say about its GPU stack. A string that is not known is NULL and a number
 * is 0. What is absent counts as TRI_NO only where its surroundings are present.
 */
#pragma once

#include "stack/probe/root.h"

struct python_facts;

enum os_family { OS_OTHER, OS_UBUNTU, OS_DEBIAN, OS_FEDORA, OS_RHEL, OS_AMAZON, OS_SUSE, OS_ARCH };

struct os_facts {
    const char *name, *id, *version; /* "Ubuntu 22.04.4 LTS", "ubuntu", "22.04" */
    enum os_family family;
    const char *kernel;     /* the running release */
    const char *kernel_gcc; /* the version that built it */
    const char *glibc;      /* "2.35" */
    const char *cpu;
    struct strv cpu_flags; /* empty if unknown or not x86 */
    bool wsl;
};

struct pci_gpu {
    const char *address; /* "0000:01:00.0" */
    unsigned device_id;
    const char *name;     /* never NULL */
    int capability;       /* 89 for 8.9 */
    const char *uuid;     /* "GPU-..." */
    const char *bound_to; /* the kernel driver that holds it */
    bool data_centre;     /* not a GeForce or a workstation card */
    bool hidden;          /* CUDA_VISIBLE_DEVICES leaves it out, or a guest has it */
    enum tri mig;
    int mig_slices;
};

enum flavour { FLAVOUR_UNKNOWN, FLAVOUR_PROPRIETARY, FLAVOUR_OPEN };

/* One copy of libcuda or libnvidia-ml. */
struct driver_library {
    const char *path, *real_path;
    const char *version; /* from its real name */
};

struct driver_facts {
    /* The best that is known: the loaded module's, else the libraries', else the module file's. */
    const char *version;

    enum tri loaded, uvm_loaded, nouveau_loaded;
    const char *loaded_version;
    enum flavour flavour; /* of the loaded module, else of the one on disk */

    struct driver_library libcuda, nvml; /* those that the loader would take */
    struct strv libcuda_copies;          /* real paths; neither stubs nor compat */
};

struct toolkit {
    const char *dir;     /* with no link in it: "/usr/local/cuda-12.4", or "/usr" */
    const char *lib_dir; /* where its libraries are */
    const char *version; /* "12.4" */
    const char *nvcc;
    const char *host_config;          /* the header that limits gcc */
    int max_gcc;                      /* the newest major version that it accepts */
    const char *cudnn, *nccl, *cupti; /* versions of those inside it */
    bool is_default;                  /* /usr/local/cuda leads here */
};

/* An assignment in a shell's start-up file, with $HOME and earlier assignments expanded. */
struct shell_setting {
    const char *file;
    int line;
    const char *name, *value;
};

struct facts {
    /* What was asked. */
    struct root root;
    struct strv env;  /* NAME=VALUE, of the process that would use the GPU */
    const char *cwd;  /* never NULL */
    const char *home; /* never NULL */

    struct os_facts os;

    enum tri has_gpu;
    struct {
        VEC(struct pci_gpu);
    } gpus; /* in PCI order; may be empty with has_gpu TRI_YES, as under WSL */
    struct driver_facts driver;

    struct {
        VEC(struct toolkit);
    } toolkits;
    const char *system_cudnn, *system_nccl; /* versions of those in the system's own folders */

    struct {
        VEC(struct shell_setting);
    } shell_settings; /* from .bashrc and .zshrc, which unattended runs do not read */

    struct python_facts *python; /* see python.h; NULL until it is probed */

    struct strv strings; /* owns every string above */
};

/* Hands a string to `facts`, which frees it with the rest. Passes NULL through. */
static inline const char *facts_keep(struct facts *facts, char *owned)
{
    if (owned)
        strv_add_owned(&facts->strings, owned);
    return owned;
}

static inline const char *facts_env(const struct facts *facts, const char *name)
{
    return strv_get(&facts->env, name);
}

/* Fills everything but `python`, given `root`, `env` and `cwd`. */
void facts_probe(struct facts *facts);

/* Releases everything but `python`. */
void facts_release(struct facts *facts);
