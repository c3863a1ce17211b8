/* What a rented machine is given: the agent, and user data that arms the switch and starts it. */
#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/platform.h"
#include "base/text.h"
#include "cloud/sigv4.h"
#include "target/agent_file.h"
#include "target/aws.h"

extern const char aws_switch_script[], aws_boot_script[], aws_fetch_script[];

enum { AGENT_LIMIT = 512 << 20 };

struct error *aws_agent_read(const char *arch, struct buf *bytes, char **sha256)
{
    AUTO(agent_file_release) struct agent_file agent = {0};
    TRY(agent_file_for(arch, &agent));
    if (!agent_file_is_at_hand(arch) ||
        (streq(agent.path, platform_self()) && !platform_is_static()))
        return error_hint(
            error_new(ERR_FAILED,
                      "there is no static gpurig for Linux on %s, as a rented machine needs", arch),
            "make one with scripts/build, and name it in GPURIG_AGENT");
    TRY(file_read(agent.path, AGENT_LIMIT, bytes));
    *sha256 = xstrdup(sha256_hex(bytes->data, bytes->len).text);
    return NULL;
}

/* A command for cloud-init that runs `script` with these variables, given as a name and a value. */
static json_t *command(const char *script, const char *const pairs[])
{
    AUTO(buf_release) struct buf text = {0};
    for (; pairs[0]; pairs += 2) {
        buf_addf(&text, "%s=", pairs[0]);
        shell_quote(&text, pairs[1]);
        buf_addc(&text, '\n');
    }
    buf_adds(&text, script);
    return json_pack("[[sss]]", "sh", "-c", buf_str(&text));
}

char *aws_user_data(const struct aws_account *account, const struct record *record,
                    const char *token, const char *agent_sha256, int64_t until_ms)
{
    /* Named after the request, so that an image made from this machine carries no time. */
    AUTO(freep) char *switch_path = xasprintf("/var/lib/gpurig/until-%s", token);
    AUTO(freep) char *until = xasprintf("%lld", (long long)(until_ms / SECOND_MS));

    /* cloud-init runs bootcmd early in every boot, and runcmd once. JSON is YAML too. */
    AUTO(json_freep) json_t *config = json_pack(
        "{soso}", "bootcmd",
        command(aws_switch_script, WORDS("SWITCH", switch_path, "UNTIL", until)), "runcmd",
        command(aws_boot_script, WORDS("SWITCH", switch_path, "JOB", record->id, "TOKEN", token,
                                       "BUCKET", account->bucket, "REGION", account->region,
                                       "SHA256", agent_sha256, "FETCH", aws_fetch_script)));
    AUTO(buf_release) struct buf text = {0};
    buf_adds(&text, "#cloud-config\n");
    buf_add_json(&text, config);
    buf_addc(&text, '\n');
    struct buf encoded = {0};
    base64_encode(text.data, text.len, &encoded);
    return buf_take(&encoded);
}
