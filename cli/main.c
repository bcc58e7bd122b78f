// The `tenon` command: its help, and the table of commands.
#include "commands/commands.h"
#include "errors.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char HELP[] =
    "Tenon joins tensor operations into a few native kernels, and runs them.\n"
    "\n"
    "Usage:\n"
    "  tenon run MODEL --input VALUE... [--output DIR]\n"
    "      Run the model. Summarise its results, or write DIR/0.npy, DIR/1.npy, ...\n"
    "  tenon explain MODEL [--input VALUE...] [--kernels] [--code] [--picture]\n"
    "      Show what was fused, and why fusion stopped. --kernels adds the Kernel IR, and\n"
    "      --code the assembly. --picture prints a graph for Graphviz instead.\n"
    "  tenon bench MODEL [--input VALUE...] [--rounds N]\n"
    "      Check the results, then time the model fused and with one kernel per operator.\n"
    "      Show the time of each kernel, and of each kind of operator.\n"
    "  tenon compile MODEL [--input VALUE...] [--and ...] [--cpu LEVEL...] -o FILE\n"
    "      Write a bundle of the kernels for these inputs, which runs without LLVM. --and\n"
    "      starts another call, with its own --method and inputs. LEVEL is x86-64-v2,\n"
    "      x86-64-v3, x86-64-v4 (or v2, v3, v4) or aarch64, or one with dot instructions:\n"
    "      x86-64-v3-vnni, x86-64-v4-vnni, x86-64-v4-bf16, x86-64-v4-amx, aarch64-dotprod or\n"
    "      aarch64-i8mm. The default is this CPU's.\n"
    "  tenon rewrite GRAPH --pattern FILE --replacement FILE [--constant NAME...]\n"
    "      Print the graph with each match replaced. --constant keeps only the matches\n"
    "      in which the pattern's %NAME is a constant other than None.\n"
    "  tenon info [MODEL] [--input VALUE...]\n"
    "      Describe this machine, or a model's methods, inputs, outputs, weights and operators.\n"
    "      Say whether each method will run, without compiling or running it.\n"
    "  tenon --help | --version\n"
    "\n"
    "MODEL is a .pt2 (torch.export), TorchScript or ONNX file, or Graph text. Give a value for\n"
    "each of its inputs that has no default, in order or as --input NAME=VALUE. Without them,\n"
    "explain, bench and compile make inputs up from the shapes in the file.\n"
    "  x.npy               a NumPy array\n"
    "  inputs.npz          a .npz or safetensors file, whose tensors go to inputs by name\n"
    "  inputs.npz:mask     one tensor of such a file\n"
    "  16000  0.5  1+2j    a number; for .pt2 and ONNX, numbers and lists may be tensors\n"
    "  true  false  None\n"
    "  [1,2]  (a.npy,3)    a list or a tuple of any of these\n"
    "  {a=x.npy,b=3}       a dict; put it in quotes, for the shell\n"
    "  f32:1x3x224x224     a made-up tensor: f16 bf16 f32 f64 i8 i16 i32 i64 u8 bool\n"
    "                      c64 c128\n"
    "  any text            for an input of type str; within brackets, \"any text\"\n"
    "  1..8  i64:1x1..512  for compile, a range of ints or sizes. Ranges written alike move\n"
    "                      together; marks part them, as in f32:1..8@1x1..8@2\n"
    "\n"
    "Options of run, explain, bench and compile:\n"
    "  --method NAME       a method other than forward (info too)\n"
    "  --eval              take a scripted model out of training mode (info too)\n"
    "  --strict            fail rather than fall back to the interpreter (not compile)\n"
    "  --bundle FILE       take kernels from a file that compile wrote (not compile)\n"
    "  --device NAME       cpu, cuda or cuda:N: where the model and its inputs go (not compile)\n"
    "  --no-fuse           one kernel per operator (not bench)\n"
    "  --no-freeze         read weights as they are, with no folding or packing\n"
    "  --mmap              map MODEL in place of copying it; it must not change meanwhile\n"
    "  --precision NAME    highest, or high or medium to round the factors of float32 products\n"
    "  --exact-shapes N    for how many shapes a kernel is compiled before it is widened\n"
    "  --threads N         the number of threads\n"
    "\n"
    "Environment:\n"
    "  TENON_NUM_THREADS=N         the default number of threads\n"
    "  TENON_LLVM=LIBRARY          the libLLVM that generates code\n"
    "  TENON_CACHE_DIR=DIR         where compiled kernels are kept, in place of ~/.cache/tenon\n"
    "  TENON_CACHE_MIB=N           the most that is kept there; 0 turns the disk cache off\n"
    "  TENON_TARGET=interpreter    generate no code\n"
    "  TENON_PERF_MAP=1            name the kernels for Linux perf, in /tmp/perf-PID.map\n";

typedef struct Command {
    const char *name;
    void (*perform)(const Request *request);
    const char *needs; // the file that must be named, or NULL
} Command;

static const Command COMMANDS[] = {
    {"run", command_run, "MODEL"},         {"explain", command_explain, "MODEL"},
    {"bench", command_bench, "MODEL"},     {"compile", command_compile, "MODEL"},
    {"rewrite", command_rewrite, "GRAPH"}, {"info", command_info, NULL},
};

static const Command *find_command(const char *name) {
    for (size_t i = 0; i < sizeof COMMANDS / sizeof *COMMANDS; i++)
        if (equal(COMMANDS[i].name, name))
            return &COMMANDS[i];
    die_of_usage("unknown %s '%s'; start with run, explain, bench, compile, rewrite or info",
                 name[0] == '-' ? "option" : "command", name);
}

static void perform(const Command *command, int count, char **words) {
    const Request *request = request_parse(count, words);
    if (request->help) {
        fputs(HELP, stdout);
        return;
    }
    if (command->needs && !request->file)
        die_of_usage("'%s' needs a %s file", command->name, command->needs);
    if (request->threads)
        tenon_set_thread_count(request->threads);
    command->perform(request);
}

// As the library's own logging does, but for text that may quote a file.
static void print_log(void *context, tenon_log_level level, const char *message) {
    (void)context;
    say(level == TENON_LOG_WARNING ? "tenon: warning: " : "", message);
}

int main(int argc, char **argv) {
    tenon_set_log(print_log, NULL);
    if (argc < 2)
        die_of_usage("no command given; start with run, explain, bench, compile, rewrite or info");
    const char *first = argv[1];
    if (equal(first, "--help") || equal(first, "-h") || equal(first, "help"))
        fputs(HELP, stdout);
    else if (equal(first, "--version"))
        printf("tenon %s\n", tenon_version());
    else
        perform(find_command(first), argc - 1, argv + 1);
    // A full disk would otherwise leave a cut-off graph behind an exit status of zero.
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write to standard output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
