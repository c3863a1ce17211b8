/* A rule is a row: an id, and a pure function that says what the facts prove. */
#pragma once

#include "stack/probe/facts.h"

enum severity { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_INFO };

/* What a finding is about. The links after LINK_HOST make the chain that the report shows. */
enum link { LINK_HOST, LINK_GPU, LINK_DRIVER, LINK_CUDA, LINK_CUDNN, LINK_FRAMEWORK, LINK_COUNT };

struct finding {
    const struct rule *rule;
    enum severity severity;
    enum link link; /* starts as its rule's */
    char *summary;  /* one sentence with no full stop */
    struct strv evidence;
    struct strv fix; /* shell commands to paste; advice is a line that starts with "# " */
};

struct findings {
    VEC(struct finding);
    const struct rule *rule; /* the one being asked */
};

struct rule {
    const char *id;
    enum link link;
    void (*check)(const struct facts *facts, struct findings *out);
    /* The ids, between spaces, of its symptoms. They are dropped unless they are more severe. */
    const char *hides;
};

/*
 * Adds a finding for the rule being asked; the pointer holds until the next call. If that rule's
 * id has a finding of this severity already, the two become one, with the first one's summary.
 */
PRINTF(3, 4)
struct finding *found(struct findings *out, enum severity severity, const char *format, ...);

/* These add a line, unless the finding has it. Pass foreign words in a fix through shell_quote. */
PRINTF(2, 3) void evidence(struct finding *finding, const char *format, ...);
PRINTF(2, 3) void fix(struct finding *finding, const char *format, ...);

/* Asks every rule. Leaves errors first, in the order of the rules, and no symptom of a cause. */
void diagnose(const struct facts *facts, struct findings *out);
void findings_release(struct findings *findings);

/*
 * One table for each rules_*.c, ending with a row of zeros. Declare it here, and list it in
 * diagnose.c, where the order is that of the report.
 */
extern const struct rule module_rules[], driver_rules[], visibility_rules[], nvcc_rules[];
extern const struct rule container_rules[], container_setup_rules[], dpkg_rules[], apt_rules[];
extern const struct rule libcuda_rules[], package_rules[], generation_rules[], loader_rules[];
extern const struct rule cpu_rules[], wheel_rules[], xla_rules[];
