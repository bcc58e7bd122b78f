// Matches each --input to the model's inputs: by name, by position, or by the names in its file.
#include "inputs/match.h"

#include "errors.h"
#include "inputs/files.h"
#include "inputs/notation.h"
#include "ports.h"
#include "system.h"
#include "text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const tenon_port *port_at(const Matching *m, size_t index) {
    return tenon_model_input_port(m->program->model, index);
}

static const char *name_at(const Matching *m, size_t index) {
    return tenon_port_name(port_at(m, index));
}

static bool is_given(const Matching *m, size_t index) {
    return m->given[index].target.count > 0;
}

static const char *type_of(const Matching *m, Target target) {
    return type_of_target(m->program->model, target);
}

// ---- Refusing ----

static _Noreturn void refuse(const Matching *m, const char *why) {
    die("%s%s\n%s takes:%s", why, m->files, m->program->path, list_inputs(m->program->model));
}

static _Noreturn void refuse_count(const Matching *m) {
    size_t wanted = tenon_model_input_count(m->program->model);
    size_t given = m->program->call->inputs.count;
    die("%s takes %zu input%s, but --input was given %zu time%s%s", m->program->path, wanted,
        plural(wanted), given, plural(given), list_inputs(m->program->model));
}

void refuse_missing(const Matching *m, const tenon_port *port) {
    bool is_in_parts = *m->files;
    for (size_t i = 0; i < m->port_count; i++)
        is_in_parts |= is_given(m, i) && !m->given[i].target.is_whole;
    if (!is_in_parts)
        refuse_count(m);
    refuse(m, text_new("input '%s' is missing", tenon_port_name(port)));
}

// ---- Names ----

Target ports_of_input(const tenon_model *model, size_t input) {
    Target target = {.is_whole = true};
    const tenon_port *port;
    for (size_t i = 0; (port = tenon_model_input_port(model, i)); i++) {
        target.first += tenon_port_position(port) < input;
        target.count += tenon_port_position(port) == input;
    }
    return target;
}

const char *type_of_target(const tenon_model *model, Target target) {
    const tenon_port *port = tenon_model_input_port(model, target.first);
    return target.is_whole ? tenon_model_input_type(model, tenon_port_position(port))
                           : tenon_port_type(port);
}

static bool is_digits(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

// TorchScript numbers a variable that is assigned again, so "x" also names x.1, where there is no
// x.
static Target find_input(const tenon_model *model, const char *name) {
    size_t found = SIZE_MAX;
    for (size_t i = 0; i < tenon_model_input_count(model); i++) {
        const char *rest = text_after(tenon_model_input_name(model, i), name);
        if (rest && (!*rest || (*rest == '.' && is_digits(rest + 1) && found == SIZE_MAX)))
            found = i;
    }
    return ports_of_input(model, found);
}

// "mask" also names batch.mask, if it is the only such port.
static Target find_port(const Matching *m, Target scope, const char *name) {
    Target found = {0};
    for (size_t i = scope.first; i < scope.first + scope.count; i++) {
        const char *known = name_at(m, i);
        if (equal(known, name))
            return (Target){i, 1, false};
        const char *end =
            strlen(known) > strlen(name) ? known + strlen(known) - strlen(name) : NULL;
        if (end && end[-1] == '.' && equal(end, name))
            found = (Target){i, found.count + 1, false};
    }
    return found.count == 1 ? found : (Target){0};
}

static Target all_ports(const Matching *m) {
    return (Target){0, m->port_count, false};
}

static void give(Matching *m, Given given) {
    for (size_t i = given.target.first; i < given.target.first + given.target.count; i++) {
        if (is_given(m, i))
            die("input '%s' was given twice%s", name_at(m, i), m->files);
        m->given[i] = given;
    }
}

// The first input of which no part has been given.
static Target next_input(const Matching *m) {
    for (size_t input = 0; input < tenon_model_input_count(m->program->model); input++) {
        Target target = ports_of_input(m->program->model, input);
        bool is_free = true;
        for (size_t i = target.first; i < target.first + target.count; i++)
            is_free &= !is_given(m, i);
        if (is_free)
            return target;
    }
    return (Target){0};
}

// ---- Files of named tensors ----

static const char *key_at(const tenon_value *tensors, size_t index) {
    return tenon_value_string(tenon_value_key(tensors, index));
}

// A file that was zipped again may have a folder before each name.
static Target port_for_key(const Matching *m, Target scope, const char *key) {
    Target found = find_port(m, scope, key);
    return found.count || !strchr(key, '/') ? found : port_for_key(m, scope, strchr(key, '/') + 1);
}

// numpy.savez calls its positional arguments arr_0, arr_1 and so on. SIZE_MAX for any other key.
static size_t position_of_key(const char *key) {
    const char *digits = text_after(strrchr(key, '/') ? strrchr(key, '/') + 1 : key, "arr_");
    return digits && is_digits(digits) ? strtoul(digits, NULL, 10) : SIZE_MAX;
}

// Gives each tensor to a port of the scope: first by name, and then by position among the ports
// that remain.
static void spread(Matching *m, Target scope, const char *path, const tenon_value *tensors) {
    describe_file(&m->files, path, tensors);
    for (size_t i = 0; i < tenon_value_count(tensors); i++)
        give(m, (Given){port_for_key(m, scope, key_at(tensors, i)),
                        .value = tenon_value_item(tensors, i)});
    size_t *remaining = resize(NULL, scope.count, sizeof *remaining);
    size_t count = 0;
    for (size_t i = scope.first; i < scope.first + scope.count; i++)
        if (!is_given(m, i))
            remaining[count++] = i;
    for (size_t i = 0; i < tenon_value_count(tensors); i++) {
        const char *key = key_at(tensors, i);
        if (port_for_key(m, scope, key).count)
            continue;
        if (position_of_key(key) >= count)
            refuse(m, text_new("%s has '%s', which matches no input; to pick tensors, write "
                               "--input INPUT=FILE:TENSOR for each",
                               path, key));
        give(m, (Given){{remaining[position_of_key(key)], 1, false},
                        .value = tenon_value_item(tensors, i)});
    }
    free(remaining);
}

// A dict whose keys the model does not fix.
static bool takes_any_keys(const Matching *m, Target target) {
    return target.count == 1 && text_after(type_of(m, target), "Dict(");
}

// A container of known form takes a tensor for each of its ports.
static bool takes_several(const Matching *m, Target target) {
    size_t input = tenon_port_position(port_at(m, target.first));
    const tenon_value *outline = tenon_model_input_outline(m->program->model, input);
    return target.count > 1 || (target.is_whole && outline && tenon_value_item(outline, 0));
}

// For INPUT=FILE, the tensor with the input's name, or else the only one.
static const tenon_value *pick(Matching *m, Target target, const char *path,
                               const tenon_value *tensors) {
    const tenon_value *found =
        tenon_value_count(tensors) == 1 ? tenon_value_item(tensors, 0) : NULL;
    for (size_t i = 0; i < tenon_value_count(tensors); i++) {
        if (equal(key_at(tensors, i), name_at(m, target.first)))
            return tenon_value_item(tensors, i);
        if (port_for_key(m, target, key_at(tensors, i)).count)
            found = tenon_value_item(tensors, i);
    }
    if (found)
        return found;
    describe_file(&m->files, path, tensors);
    refuse(m, text_new("%s has no tensor called '%s'; to pick another, write %s:TENSOR", path,
                       name_at(m, target.first), path));
}

static void give_file(Matching *m, Target target, const char *path, const tenon_value *tensors) {
    if (takes_several(m, target))
        spread(m, target, path, tensors);
    else if (takes_any_keys(m, target))
        give(m, (Given){target, .value = tensors});
    else
        give(m, (Given){target, .value = pick(m, target, path, tensors)});
}

// Where none of a file's names is the model's, the file may still be meant for the next input: as
// its dict, or as the one tensor of a model that needs only one.
static bool is_one_value(const Matching *m, Target next, const tenon_value *tensors) {
    size_t needed = 0;
    for (size_t i = 0; i < m->port_count; i++)
        needed += !tenon_port_default(port_at(m, i));
    for (size_t i = 0; i < tenon_value_count(tensors); i++)
        if (port_for_key(m, all_ports(m), key_at(tensors, i)).count)
            return false;
    return takes_any_keys(m, next) ||
           (next.count == 1 && needed == 1 && tenon_value_count(tensors) == 1 &&
            !tenon_port_default(port_at(m, next.first)) && !takes_several(m, next));
}

// ---- Words ----

static bool takes_text(const Matching *m, Target target) {
    return target.count == 1 && wants_strings(type_of(m, target));
}

// The dict of a .npz or safetensors file, or NULL if the text means anything else.
static const tenon_value *named_tensors(const Matching *m, Target target, const char *text) {
    const tenon_value *value = !takes_text(m, target) && is_file(text) ? file_read(text) : NULL;
    return value && tenon_value_kind(value) == TENON_KIND_DICT ? value : NULL;
}

static void match_by_name(Matching *m, Target target, const char *name, const char *text) {
    bool may_pick = !takes_text(m, target) && is_file(text) && !takes_several(m, target);
    const tenon_value *tensor = may_pick ? file_read_despite_others(text, name) : NULL;
    if (tensor)
        give(m, (Given){target, .value = tensor});
    else if (named_tensors(m, target, text))
        give_file(m, target, text, file_read(text));
    else
        give(m, (Given){target, .text = text});
}

static void match_by_position(Matching *m, const char *text) {
    Target next = next_input(m);
    const tenon_value *tensors = named_tensors(m, next, text);
    m->is_all_by_name = false;
    if (tensors && is_one_value(m, next, tensors))
        give_file(m, next, text, tensors);
    else if (tensors)
        spread(m, all_ports(m), text, tensors);
    else if (next.count)
        give(m, (Given){next, .text = text});
    else if (*m->files)
        refuse(m, text_new("no input is left for '%s'", text));
    else
        refuse_count(m);
}

// The length of NAME in "NAME=VALUE", or 0. If a file has that whole name, the word means the file.
// A name that the model has may hold any character.
static size_t name_length(const Matching *m, const char *word) {
    size_t length = 0;
    for (size_t i = 0; i < m->port_count; i++) {
        const char *rest = text_after(word, name_at(m, i));
        length = rest && *rest == '=' ? strlen(name_at(m, i)) : length;
    }
    for (unsigned char next; (next = (unsigned char)word[length]); length++)
        if (next < 0x80 && !isalnum(next) && !strchr("_.-", next))
            break;
    return word[length] == '=' && !file_exists(word) ? length : 0;
}

static void match_word(Matching *m, const char *word) {
    size_t length = name_length(m, word);
    char *name = text_new("%.*s", (int)length, word);
    Target target = length ? find_input(m->program->model, name) : (Target){0};
    if (length && !target.count)
        target = find_port(m, all_ports(m), name);
    if (target.count)
        match_by_name(m, target, name, word + length + 1);
    else if (!length || takes_text(m, next_input(m)))
        match_by_position(m, word);
    else
        die("%s has no input called '%s'; it takes:%s", m->program->path, name,
            list_inputs(m->program->model));
    free(name);
}

Matching match_inputs(const Program *program) {
    Matching m = {program, .is_all_by_name = true, .files = copy_text("")};
    while (port_at(&m, m.port_count))
        m.port_count++;
    m.given = memset(resize(NULL, m.port_count, sizeof(Given)), 0, m.port_count * sizeof(Given));
    for (size_t i = 0; i < program->call->inputs.count; i++)
        match_word(&m, program->call->inputs.items[i]);
    return m;
}

void matching_free(Matching *m) {
    free(m->given);
    free(m->files);
}
