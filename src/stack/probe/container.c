/* Being in a container, and being able to start one that has a GPU. */
#include "stack/probe/probes.h"

static const char *container_sign(struct facts *facts)
{
    const char *sign =
        facts_find(facts, WORDS("/.dockerenv", "/run/.containerenv", "/.singularity.d",
                                "/run/systemd/container", "/var/run/secrets/kubernetes.io"));
    /* systemd counts WSL as a container too. */
    if (streq(sign, "/run/systemd/container") && facts->os.wsl)
        return NULL;
    if (!sign && mentions(facts_read(facts, "/proc/1", "cgroup"),
                          WORDS("/docker/", "/docker-", "kubepods", "/lxc/", "libpod")))
        return "/proc/1/cgroup";
    return sign;
}

/* The size in tmpfs options such as "rw,size=65536k"; 0 for the default, half of the memory. */
static uint64_t mount_size(const char *line)
{
    const char *option = strstr(line, "size=");
    if (!option)
        return 0;
    char *unit;
    uint64_t size = strtoull(option + strlen("size="), &unit, 10);
    static const char units[] = "kmg";
    const char *power = *unit ? strchr(units, *unit | 0x20) : NULL;
    return power ? size << (10 * (power - units + 1)) : *unit == '%' ? 0 : size;
}

static uint64_t shm_bytes(const struct facts *facts)
{
    static const char *const tables[] = {"/proc/mounts", "/proc/self/mounts",
                                         "/proc/self/mountinfo", "/etc/mtab"};
    AUTO(strv_release) struct strv mounts = {0};
    for (size_t i = 0; i < ARRAY_LEN(tables) && !mounts.len; i++)
        root_lines(&facts->root, tables[i], &mounts);
    uint64_t size = 0;
    VEC_EACH (line, &mounts)
        if (strstr(*line, " /dev/shm "))
            size = mount_size(*line); /* a later mount covers an earlier one */
    return size;
}

void probe_container(struct facts *facts)
{
    struct container_facts *container = &facts->container;
    container->inside = container_sign(facts);
    container->shm_bytes = shm_bytes(facts);
    if (container->inside)
        return;

    container->docker = facts_find(
        facts, WORDS("/usr/bin/dockerd", "/usr/sbin/dockerd", "/etc/docker/daemon.json"));
    /* Under WSL a client alone talks to Docker Desktop, which brings its own toolkit. */
    if (!container->docker && !facts->os.wsl)
        container->docker = facts_find(facts, WORDS("/usr/bin/docker"));
    container->podman = facts_find(facts, WORDS("/usr/bin/podman"));
    container->toolkit = facts_find(
        facts, WORDS("/usr/bin/nvidia-container-runtime-hook", "/usr/bin/nvidia-ctk",
                     "/usr/bin/nvidia-container-toolkit", "/usr/local/nvidia/toolkit",
                     "/usr/local/bin/nvidia-c[ot]*", "/usr/bin/nvidia-container-runtime"));
    container->cdi_spec =
        facts_find(facts, WORDS("/etc/cdi/*nvidia*", "/run/cdi/*nvidia*", "/var/run/cdi/*nvidia*"));
    const char *settings = facts_read(facts, "/etc/docker", "daemon.json");
    container->docker_names_nvidia = mentions(settings, WORDS("nvidia-container-runtime"));
    container->docker_uses_cgroupfs = mentions(settings, WORDS("cgroupdriver=cgroupfs"));
}
