"""The archive, moved to a folder with a space in its name, and linked in each way."""

import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest
from packages import (
    ARCH,
    ARCHIVE,
    GENERATOR,
    IS_EMULATED,
    MODEL_FILES,
    OLD_CC,
    assert_compiled,
    assert_has_licences,
    assert_needs_only_glibc,
    assert_right,
    exports,
    generator_of,
    on_this_machine,
)

from commands import CC, COMMAND, ROOT, run

CLIENT = Path(__file__).with_name("client.c")
SYSTEM_CC = f"{ARCH}-linux-gnu-gcc" if IS_EMULATED else CC

PROJECT = f"""cmake_minimum_required(VERSION 3.20)
project(client C)
find_package(tenon 0.1 REQUIRED)
add_executable(client "{CLIENT}")
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    (top,) = folder.iterdir()
    return top.rename(folder / "another folder")


@pytest.fixture(params=["old glibc", "this system"])
def system(request, bare):
    """A compiler, and what runs its programs."""
    return (OLD_CC, bare) if request.param == "old glibc" else (SYSTEM_CC, on_this_machine)


@pytest.fixture
def link(prefix, tmp_path):
    def program(compiler, *flags, static):
        query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "tenon"]
        found = run(*query, PKG_CONFIG_LIBDIR=str(prefix / "lib" / "pkgconfig"))
        found = found.replace("-ltenon", "-l:libtenon.a") if static else found
        run(compiler, CLIENT, *shlex.split(found), *flags, "-o", tmp_path / "client")
        return tmp_path / "client"

    return program


@pytest.fixture
def run_model(models, tmp_path):
    def check(runner, program, *options, name="net.pt2", **variables):
        files = [models / name, models / "x.npy", tmp_path / "y.npy"]
        done = runner(program, *files, *options, **variables)
        assert_right(tmp_path / "y.npy", models)
        return json.loads(done.stdout) | {"warnings": done.stderr}

    return check


def test_it_needs_only_glibc(prefix):
    for name in ("bin/tenon", "lib/libtenon.so", f"lib/{GENERATOR}"):
        assert_needs_only_glibc(prefix / name)


def test_exactly_the_header_is_exported(prefix):
    """So a program may have a zlib or a Jansson of its own."""
    header = (prefix / "include" / "tenon.h").read_text()
    declared = set(re.findall(r"^TENON_API [^(]*?(\w+)\(", header, re.MULTILINE))
    assert exports(prefix / "lib" / "libtenon.so") == declared
    symbols = run("nm", "--extern-only", "--defined-only", prefix / "lib" / "libtenon.a")
    assert set(re.findall(r"^\w+ \w (\S+)$", symbols, re.MULTILINE)) == declared


def test_it_has_the_licences(prefix):
    assert_has_licences(prefix / "share" / "doc" / "tenon")


def test_no_text_names_the_folder_that_it_was_built_in(prefix):
    texts = [*prefix.rglob("*.pc"), *prefix.rglob("*.cmake")]
    assert texts and not [path for path in texts if str(ROOT) in path.read_text()]


def test_the_command_prefers_its_own_generator(system, prefix, models, tmp_path):
    _, runner = system
    command = prefix / "bin" / "tenon"
    assert Path(generator_of(runner(command, "info"))).samefile(prefix / "lib" / GENERATOR)
    flags = ["--strict", "--input", models / "x.npy", "--output", tmp_path]
    runner(command, "run", models / "net.pt", *flags)
    assert_right(tmp_path / "0.npy", models)


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(static, system, link, prefix, run_model):
    compiler, runner = system
    program = link(compiler, f"-Wl,-rpath,{prefix}/lib", static=static)
    assert ("libtenon.so" in run("readelf", "--dynamic", program)) != static
    for name in MODEL_FILES:
        assert_compiled(run_model(runner, program, name=name))


@pytest.fixture
def build_with_cmake(prefix, tmp_path):
    def program(compiler, libraries, options="", *flags):
        lines = f"target_link_libraries(client PRIVATE {libraries})\n"
        lines += f"target_link_options(client PRIVATE {options})\n"
        (tmp_path / "CMakeLists.txt").write_text(PROJECT + lines)
        flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_COMPILER={compiler}", *flags]
        run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", *flags)
        run("cmake", "--build", tmp_path / "build")
        return tmp_path / "build" / "client"

    return program


@pytest.mark.parametrize("library", ["tenon::tenon", "tenon::static"])
def test_find_package(library, bare, build_with_cmake, run_model):
    assert_compiled(run_model(bare, build_with_cmake(OLD_CC, library)))


@pytest.mark.parametrize(
    "way",
    [
        ["tenon::static", "-static"],
        ["tenon::static", "-static-pie"],
        ["tenon::static -static-pie"],
        ["tenon::static", "", "-DCMAKE_EXE_LINKER_FLAGS=-static-pie"],
    ],
    ids=" ".join,
)
def test_a_fully_static_program_from_cmake(way, bare, build_with_cmake, run_model):
    assert "fully static" in run_model(bare, build_with_cmake(SYSTEM_CC, *way))["warnings"]


def test_the_command_needs_no_proc(bare, prefix):
    found = generator_of(bare(prefix / "bin" / "tenon", "info", has_proc=False))
    assert Path(found).samefile(prefix / "lib" / GENERATOR)


def test_a_damaged_generator_is_named(bare, prefix, tmp_path):
    command = shutil.copy(prefix / "bin" / "tenon", tmp_path)
    (tmp_path / GENERATOR).write_text("damaged")
    assert f"{GENERATOR} cannot be opened" in generator_of(bare(command, "info"))


def test_a_program_with_the_static_library_is_told_what_to_copy(bare, link, prefix, run_model):
    program = link(OLD_CC, static=True)
    alone = run_model(bare, program)
    assert alone["interpreted_launches"] and GENERATOR in alone["warnings"]
    assert "apt" not in alone["warnings"]
    shutil.copy(prefix / "lib" / GENERATOR, program.parent)
    assert_compiled(run_model(bare, program))


def test_a_fully_static_program(system, link, prefix, models, run_model, tmp_path):
    """The bundle is from a build with the system's LLVM, for x86-64."""
    compiler, runner = system
    program = link(compiler, "-static", static=True)
    shutil.copy(prefix / "lib" / GENERATOR, program.parent)
    assert "a fully static program cannot open LLVM" in run_model(runner, program)["warnings"]

    bundle = tmp_path / "net.tenon"
    flags = ["--input", models / "x.npy", "--cpu", "v2,aarch64", "-o", bundle]
    run(COMMAND, "compile", models / "net.pt2", *flags)
    found = run_model(runner, program, "strict", f"bundle={bundle}")
    assert found["kernels_loaded"] and not found["warnings"]
