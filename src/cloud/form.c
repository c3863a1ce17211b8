#include "cloud/form.h"

#include <fnmatch.h>

#include "base/http.h"
#include "base/text.h"

/* EC2 names a list in the singular, except for these. The first row that fits counts. */
static const struct {
    const char *operation, *list, *on_wire;
} ec2_lists[] = {
    {"RunInstances", "Groups", "SecurityGroupId"},
    {"DescribeImages", "ExecutableUsers", "ExecutableBy"},
    {"DescribeSnapshots", "OwnerIds", "Owner"},
    {"DescribeSnapshots", "RestorableByUserIds", "RestorableBy"},
    {"ModifyInstanceAttribute", "Groups", "GroupId"},
    {"ModifyNetworkInterfaceAttribute", "Groups", "SecurityGroupId"},
    {"*Tags", "Resources", "ResourceId"},
    {"*", "IpPermissions", "IpPermissions"},
    {"*", "IpRanges", "IpRanges"},
    {"*", "Ipv6Ranges", "Ipv6Ranges"},
    {"*", "PrefixListIds", "PrefixListIds"},
    {"*", "UserIdGroupPairs", "Groups"},
};

struct writer {
    struct buf *form;
    enum form_dialect dialect;
    const char *operation;
    struct buf name;
};

static void add_list_name(struct writer *writer, const char *list)
{
    if (writer->dialect == FORM_QUERY) {
        buf_adds(&writer->name, list);
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(ec2_lists); i++) {
        if (streq(ec2_lists[i].list, list) &&
            fnmatch(ec2_lists[i].operation, writer->operation, 0) == 0) {
            buf_adds(&writer->name, ec2_lists[i].on_wire);
            return;
        }
    }
    buf_add(&writer->name, list, strlen(list) - ends_with(list, "s"));
}

static void add_pair(struct writer *writer, const char *value)
{
    buf_addc(writer->form, '&');
    buf_add_url_encoded(writer->form, buf_str(&writer->name), "");
    buf_addc(writer->form, '=');
    buf_add_url_encoded(writer->form, value, "");
}

static void add_value(struct writer *writer, json_t *value);

static void add_members(struct writer *writer, json_t *object)
{
    size_t stem = writer->name.len;
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach (object, key, member) {
        buf_adds(&writer->name, stem ? "." : "");
        if (json_is_array(member))
            add_list_name(writer, key);
        else
            buf_adds(&writer->name, key);
        add_value(writer, member);
        buf_set_len(&writer->name, stem);
    }
}

static void add_items(struct writer *writer, json_t *array)
{
    size_t stem = writer->name.len;
    if (writer->dialect == FORM_QUERY && !json_array_size(array))
        add_pair(writer, "");
    for (size_t i = 0; i < json_array_size(array); i++) {
        buf_addf(&writer->name, "%s.%zu", writer->dialect == FORM_QUERY ? ".member" : "", i + 1);
        add_value(writer, json_array_get(array, i));
        buf_set_len(&writer->name, stem);
    }
}

static void add_value(struct writer *writer, json_t *value)
{
    if (json_is_object(value)) {
        add_members(writer, value);
    } else if (json_is_array(value)) {
        add_items(writer, value);
    } else if (json_is_string(value)) {
        add_pair(writer, json_string_value(value));
    } else if (value && !json_is_null(value)) {
        AUTO(freep) char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        add_pair(writer, text);
    }
}

void form_add(struct buf *form, enum form_dialect dialect, const char *operation, json_t *params)
{
    struct writer writer = {form, dialect, operation};
    add_value(&writer, params);
    buf_release(&writer.name);
}
