// Tenon's own code generator: a table of the functions of LLVM's C API that Tenon calls.
//
// All are LLVM's but those that run passes. Its LLVMRunPasses can run any pass by name, and so
// would link them all, which makes the library half as large again. The one here has just the two
// that Tenon asks for.
extern "C" {
#include "target/cpu/llvm/interface.h"
}

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>

#include <string_view>

constexpr std::string_view PASSES = "function(sroa,early-cse)";
static_assert(PASSES == LLVM_PASSES, "LLVMRunPasses must run the passes that Tenon asks for");

LLVMPassBuilderOptionsRef LLVMCreatePassBuilderOptions() {
    return nullptr;
}

void LLVMDisposePassBuilderOptions(LLVMPassBuilderOptionsRef) {
}

LLVMErrorRef LLVMRunPasses(LLVMModuleRef module, const char *passes, LLVMTargetMachineRef handle,
                           LLVMPassBuilderOptionsRef) {
    if (passes != PASSES)
        return LLVMCreateStringError("these passes are for another version of Tenon");
    auto *machine = reinterpret_cast<llvm::TargetMachine *>(handle);
    llvm::legacy::PassManager manager;
    manager.add(new llvm::TargetLibraryInfoWrapperPass(machine->getTargetTriple()));
    manager.add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
    manager.add(llvm::createSROAPass(/*PreserveCFG=*/false));
    manager.add(llvm::createEarlyCSEPass());
    manager.run(*llvm::unwrap(module));
    return nullptr;
}

void *tenon_llvm_function(const char *name) {
    const std::string_view wanted = name;
#define INITIALISER(name)                                                                          \
    if (wanted == "LLVM" #name)                                                                    \
        return reinterpret_cast<void *>(LLVM##name);
#define FUNCTION(Result, name, ...) INITIALISER(name)
    FOR_LLVM_FUNCTIONS(FUNCTION)
    FOR_LLVM_INITIALISERS(INITIALISER)
    return nullptr;
}
