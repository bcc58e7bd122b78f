// The code and its constants are laid end to end in one image. Every reference between them is
// relative, so the image is finished before it has an address.
#include "target/cpu/llvm/object.h"

#include "base/status.h"
#include "os/pages.h"

#include <assert.h>
#include <elf.h>
#include <string.h>

typedef struct Loader {
    const char *object;
    const Elf64_Shdr *sections;
    int section_count;
    size_t *offsets; // of each section in the image
    char *image;
    size_t bytes;
} Loader;

static const void *contents(const Loader *l, unsigned section) {
    return l->object + l->sections[section].sh_offset;
}

static bool is_loaded(const Elf64_Shdr *section) {
    return section->sh_flags & SHF_ALLOC && section->sh_type == SHT_PROGBITS;
}

static void lay_out(Arena *arena, Loader *l) {
    l->offsets = NEW(arena, size_t, l->section_count);
    for (int i = 0; i < l->section_count; i++) {
        const Elf64_Shdr *section = &l->sections[i];
        if (!is_loaded(section))
            continue;
        size_t alignment = section->sh_addralign ? section->sh_addralign : 1;
        l->offsets[i] = (l->bytes + alignment - 1) / alignment * alignment;
        l->bytes = l->offsets[i] + section->sh_size;
    }
    l->image = arena_alloc(arena, l->bytes);
    for (int i = 0; i < l->section_count; i++)
        if (is_loaded(&l->sections[i]))
            memcpy(l->image + l->offsets[i], contents(l, (unsigned)i), l->sections[i].sh_size);
}

static const char *name_of(const Loader *l, const Elf64_Shdr *table, const Elf64_Sym *symbol) {
    return (const char *)contents(l, table->sh_link) + symbol->st_name;
}

static int64_t offset_of(const Loader *l, const Elf64_Shdr *table, const Elf64_Sym *symbol) {
    if (symbol->st_shndx >= l->section_count || !is_loaded(&l->sections[symbol->st_shndx]))
        fail(TENON_ERROR_UNSUPPORTED, "generated code needs the symbol %s; please report this",
             name_of(l, table, symbol));
    return (int64_t)(l->offsets[symbol->st_shndx] + symbol->st_value);
}

// The instruction word, or displacement, at `place` once it refers to `target`. The architectures
// number their types apart, so this works whichever of them Tenon is running on.
static uint32_t relocate(uint32_t word, unsigned type, int64_t place, int64_t target) {
    uint32_t pages = (uint32_t)((target >> 12) - (place >> 12));
    uint32_t within = (uint32_t)target & 0xfff;
    switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32: return (uint32_t)(target - place);
    case R_AARCH64_ADR_PREL_PG_HI21: return word | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return word | within << 10;
    case R_AARCH64_LDST16_ABS_LO12_NC: return word | within >> 1 << 10;
    case R_AARCH64_LDST32_ABS_LO12_NC: return word | within >> 2 << 10;
    case R_AARCH64_LDST64_ABS_LO12_NC: return word | within >> 3 << 10;
    case R_AARCH64_LDST128_ABS_LO12_NC: return word | within >> 4 << 10;
    default:
        fail(TENON_ERROR_UNSUPPORTED, "generated code has relocation type %u; please report this",
             type);
    }
}

static void apply_relocations(Loader *l, unsigned index) {
    const Elf64_Shdr *section = &l->sections[index];
    const Elf64_Sym *symbols = contents(l, section->sh_link);
    const Elf64_Rela *entries = contents(l, index);
    for (size_t i = 0; i < section->sh_size / sizeof *entries; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(entries[i].r_info)];
        int64_t target = offset_of(l, &l->sections[section->sh_link], symbol) + entries[i].r_addend;
        size_t place = l->offsets[section->sh_info] + entries[i].r_offset;
        uint32_t word;
        memcpy(&word, l->image + place, sizeof word);
        word = relocate(word, ELF64_R_TYPE(entries[i].r_info), (int64_t)place, target);
        memcpy(l->image + place, &word, sizeof word);
    }
}

static int64_t find_entry(const Loader *l, const char *name) {
    for (int index = 0; index < l->section_count; index++) {
        const Elf64_Shdr *table = &l->sections[index];
        if (table->sh_type != SHT_SYMTAB)
            continue;
        const Elf64_Sym *symbols = contents(l, (unsigned)index);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
                !strcmp(name_of(l, table, &symbols[i]), name))
                return offset_of(l, table, &symbols[i]);
    }
    fail(TENON_ERROR_UNSUPPORTED, "generated code lacks the symbol %s; please report this", name);
}

Image object_link(Arena *arena, const char *object, size_t length, const char *entry) {
    const Elf64_Ehdr *header = (const void *)object;
    if (length < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        fail(TENON_ERROR_UNSUPPORTED, "the code generator did not give an ELF object");
    Loader l = {object, (const void *)(object + header->e_shoff), .section_count = header->e_shnum};
    lay_out(arena, &l);
    assert(l.bytes > 0);
    for (int i = 0; i < l.section_count; i++)
        if (l.sections[i].sh_type == SHT_RELA && is_loaded(&l.sections[l.sections[i].sh_info]))
            apply_relocations(&l, (unsigned)i);
    return (Image){l.image, l.bytes, (size_t)find_entry(&l, entry)};
}

void *image_map(Image image) {
    void *memory = pages_map(image.length);
    if (!memory)
        fail_out_of_memory(image.length);
    memcpy(memory, image.bytes, image.length);
    int error = pages_make_executable(memory, image.length);
    if (error) {
        pages_unmap(memory, image.length);
        fail(TENON_ERROR_UNSUPPORTED, "this process may not run generated code (%s); allow it to",
             strerror(error));
    }
    return memory;
}
