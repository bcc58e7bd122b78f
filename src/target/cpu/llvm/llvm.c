// Finds an LLVM, takes the few functions of its C API that are needed, and compiles with them. Each
// compilation has its own LLVM context, so threads do not wait for each other.
#include "target/cpu/llvm/llvm.h"

#include "base/library.h"
#include "os/libraries.h"
#include "os/locks.h"
#include "target/cpu/llvm/interface.h"

#include <stdio.h>
#include <string.h>

enum { OLDEST_LLVM = 15, NEWEST_LLVM = 40 };

// The code generator of the wheel and the archive. Every build looks for it, but only those expect
// to find it.
#define OWN_LLVM "libtenon-llvm.so"
#ifndef COMES_WITH_LLVM
#define COMES_WITH_LLVM false
#endif

// Constants of LLVM's C API.
enum { RETURN_STATUS = 2, OPTIMISE_DEFAULT = 2, RELOCATE_PIC = 2, CODE_MODEL_SMALL = 3 };

#define DECLARE_FUNCTION(Result, name, ...) Result (*name)(__VA_ARGS__);
static struct { FOR_LLVM_FUNCTIONS(DECLARE_FUNCTION) } llvm;

static Library library;

// What to do if the library cannot be used.
static const char *remedy =
    COMES_WITH_LLVM ? "Tenon comes with " OWN_LLVM ": install Tenon again, or copy that file to "
                      "the folder of libtenon.so, or of the program that has libtenon.a in it"
                    : "Install LLVM 15 or later (on Debian: apt install libllvm19)";

// ---- Opening ----

static bool open_system_llvm(void) {
    // What comes before and after the version: in Debian until 17, everywhere from 18, and in conda
    // until 17.
    static const char *const NAMES[][2] = {
        {"libLLVM-", ".so.1"}, {"libLLVM.so.", ".1"}, {"libLLVM-", ".so"}};
    for (int version = NEWEST_LLVM; version >= OLDEST_LLVM; version--) {
        for (int i = 0; i < COUNT_OF(NAMES); i++) {
            char name[64];
            snprintf(name, sizeof name, "%s%d%s", NAMES[i][0], version, NAMES[i][1]);
            if (library_from_directories(&library, name))
                return true;
        }
    }
    return false;
}

static void open_library(void) {
    if (library_is_out_of_reach(&library, "LLVM")) {
        remedy = "Give it a bundle, or link it without -static";
    } else if (library_from_variable(&library, "TENON_LLVM")) {
        if (COMES_WITH_LLVM)
            remedy = "Unset TENON_LLVM to use Tenon's own code generator";
    } else if (!library_from_beside_tenon(&library, OWN_LLVM) &&
               !library_from_directories(&library, OWN_LLVM) && !open_system_llvm() &&
               !*library.failure) {
        snprintf(library.failure, sizeof library.failure, "LLVM was not found");
    }
}

static bool look_up(const char *name, void *pointer) {
    void *(*own_function)(const char *);
    if (!library_function(library.handle, "tenon_llvm_function", (void *)&own_function))
        return library_function(library.handle, name, pointer);
    void *address = own_function(name);
    memcpy(pointer, (const void *)&address, sizeof address);
    return address;
}

static void find_function(const char *name, void *pointer) {
    if (!*library.failure && !look_up(name, pointer))
        snprintf(library.failure, sizeof library.failure, "%s is not a usable LLVM: it lacks %s",
                 library.path, name);
}

static void initialise_targets(void) {
#define NAME_OF(name) "LLVM" #name,
    static const char *const NAMES[] = {FOR_LLVM_INITIALISERS(NAME_OF)};
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        void (*initialise)(void);
        if (look_up(NAMES[i], (void *)&initialise))
            initialise();
    }
}

static void open_once(void) {
    open_library();
#define FIND_FUNCTION(Result, name, ...) find_function("LLVM" #name, (void *)&llvm.name);
    FOR_LLVM_FUNCTIONS(FIND_FUNCTION)
    if (!*library.failure)
        initialise_targets();
}

Status llvm_open(const char **path) {
    static Once once = ONCE_INITIALISER;
    run_once(&once, open_once);
    *path = library.path;
    if (!*library.failure)
        return TENON_OK;
    return set_error(TENON_ERROR_UNSUPPORTED, "%s. %s", library.failure, remedy);
}

// ---- Compiling ----

typedef struct Compilation {
    const char *ir;
    const Machine *machine;
    LlvmOutput output;
    void *context; // owns the module
    void *target_machine;
    void *buffer;
    char *message;
    Text result;
} Compilation;

static void check(Compilation *c, bool failed, const char *doing) {
    if (failed)
        fail(TENON_ERROR_UNSUPPORTED, "%s could not %s (%s). Please report this", library.path,
             doing, c->message ? c->message : "no reason given");
    llvm.DisposeMessage(c->message);
    c->message = NULL;
}

static void run_passes(Compilation *c, void *module) {
    void *options = llvm.CreatePassBuilderOptions();
    void *error = llvm.RunPasses(module, LLVM_PASSES, c->target_machine, options);
    llvm.DisposePassBuilderOptions(options);
    if (error)
        llvm.ConsumeError(error);
    check(c, error, "run its passes");
}

// A module that is not verified first could make the back end abort the process.
static void compile(void *context) {
    Compilation *c = context;
    void *target = NULL;
    void *module = NULL;
    check(c, llvm.GetTargetFromTriple(c->machine->triple, &target, &c->message), "find the target");
    c->target_machine = llvm.CreateTargetMachine(target, c->machine->triple, c->machine->cpu,
                                                 c->machine->features ? c->machine->features : "",
                                                 OPTIMISE_DEFAULT, RELOCATE_PIC, CODE_MODEL_SMALL);
    c->context = llvm.ContextCreate();
    void *source = llvm.CreateMemoryBufferWithMemoryRange(c->ir, strlen(c->ir), "kernel", true);
    check(c, llvm.ParseIRInContext(c->context, source, &module, &c->message), "read a kernel");
    llvm.SetTarget(module, c->machine->triple);
    check(c, llvm.VerifyModule(module, RETURN_STATUS, &c->message), "verify a kernel");
    run_passes(c, module);
    check(c,
          llvm.TargetMachineEmitToMemoryBuffer(c->target_machine, module, (int)c->output,
                                               &c->message, &c->buffer),
          "compile a kernel");
    text_append(&c->result, llvm.GetBufferStart(c->buffer), llvm.GetBufferSize(c->buffer));
}

Text llvm_compile(Arena *arena, const char *ir, const Machine *machine, LlvmOutput output) {
    Compilation c = {ir, machine, output, .result.arena = arena};
    Status status = attempt(compile, &c);
    llvm.DisposeMessage(c.message);
    llvm.DisposeMemoryBuffer(c.buffer);
    llvm.ContextDispose(c.context);
    llvm.DisposeTargetMachine(c.target_machine);
    must(status);
    return c.result;
}
