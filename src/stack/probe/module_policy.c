/* What decides whether a module gets loaded: modprobe's settings, signatures, nvidia-modprobe. */
#include <unistd.h>

#include "stack/probe/probes.h"

static const char *const modprobe_dirs[] = {"/etc/modprobe.d", "/lib/modprobe.d",
                                            "/usr/lib/modprobe.d"};

static const char **blocker_of(struct module_facts *module, const char *name)
{
    if (streq(name, "nvidia"))
        return &module->blocked_by;
    if (streq(name, "nvidia-uvm") || streq(name, "nvidia_uvm"))
        return &module->uvm_blocked_by;
    return streq(name, "nouveau") ? &module->nouveau_blocked_by : NULL;
}

static void block(struct facts *facts, const char *name, const char *file)
{
    const char **blocker = blocker_of(&facts->module, name);
    if (blocker && !*blocker)
        *blocker = facts_keep(facts, xstrdup(file));
}

static void read_modprobe_file(struct facts *facts, const char *path)
{
    AUTO(strv_release) struct strv lines = {0};
    root_lines(&facts->root, path, &lines);
    VEC_EACH (line, &lines) {
        AUTO(strv_release) struct strv words = {0};
        strv_split(&words, *line, " \t");
        if (words.len < 2)
            continue;
        const char *verb = words.items[0], *name = words.items[1], *action = words.items[2];
        /* A blacklist stops only loading by hardware id, which nvidia_uvm does not have. */
        if ((streq(verb, "blacklist") && !strstr(name, "uvm")) ||
            (streq(verb, "alias") && streq(action, "off")) ||
            (streq(verb, "install") && mentions(action, WORDS("/false", "/true"))))
            block(facts, name, path);
    }
}

static void read_command_line(struct facts *facts, const char *text)
{
    AUTO(strv_release) struct strv words = {0};
    strv_split(&words, text, " ");
    VEC_EACH (word, &words) {
        AUTO(strv_release) struct strv parts = {0};
        strv_split(&parts, *word, "=,");
        if (strv_has(&parts, "rd.driver.blacklist") && strv_has(&parts, "nouveau"))
            facts->module.nouveau_blocked_in_initrd = true;
        if (strv_has(&parts, "modprobe.blacklist") || strv_has(&parts, "module_blacklist"))
            VEC_EACH (name, &parts)
                block(facts, *name, "/proc/cmdline");
    }
}

/* An EFI variable is four bytes of attributes, then its value. */
static bool efi_flag(struct facts *facts, const char *pattern)
{
    const char *path = facts_find(facts, WORDS(pattern));
    AUTO(buf_release) struct buf bytes = {0};
    return path && root_read(&facts->root, path, 8, &bytes) && bytes.len &&
           bytes.data[bytes.len - 1] == 1;
}

static const char *signing_rule(struct facts *facts, const char *command_line)
{
    if (efi_flag(facts, "/sys/firmware/efi/efivars/SecureBoot-*") &&
        !efi_flag(facts, "/sys/firmware/efi/efivars/MokSBStateRT-*"))
        return "the firmware's SecureBoot variable is 1";
    if (mentions(facts_read(facts, "/sys/kernel/security", "lockdown"),
                 WORDS("[integrity]", "[confidentiality]")))
        return "/sys/kernel/security/lockdown says that the kernel is locked down";
    if (streq(facts_read(facts, "/sys/module/module/parameters", "sig_enforce"), "Y") ||
        mentions(command_line, WORDS("module.sig_enforce=1")))
        return "module.sig_enforce is on";
    return facts_logged(facts, WORDS("ecure boot enabled"))
               ? "the kernel logged 'Secure boot enabled'"
               : NULL;
}

void probe_module_policy(struct facts *facts)
{
    struct module_facts *module = &facts->module;
    AUTO(strv_release) struct strv files = {0};
    for (size_t i = 0; i < ARRAY_LEN(modprobe_dirs); i++)
        root_glob_in(&facts->root, modprobe_dirs[i], "*.conf", &files);
    VEC_EACH (file, &files)
        read_modprobe_file(facts, *file);
    const char *command_line = facts_read(facts, "/proc", "cmdline");
    read_command_line(facts, command_line ? command_line : "");
    if (facts->driver.loaded != TRI_YES)
        module->signing_rule = signing_rule(facts, command_line);
    module->suspends = number_in(facts_read(facts, "/sys/power/suspend_stats", "success"));

    struct stat info;
    if (root_stat(&facts->root, "/usr/bin/nvidia-modprobe", &info))
        module->loader = "/usr/bin/nvidia-modprobe";
    bool privileged =
        (module->loader && info.st_mode & S_ISUID) || (!facts->root.dir && geteuid() == 0);
    module->loads_on_demand = privileged && !facts->container.inside;
}
