"""The ways in which other projects build against Coterie."""

import re
import shutil

import pytest

from support.commands import ROOT, run

EXAMPLE = ROOT / "examples/all_reduce.c"


def assert_example_works(coterie, program, **options):
    lines = run(coterie, "run", "-n", 3, program, **options).stdout.splitlines()
    assert sorted(lines) == [f"rank {rank} of 3: 3 6 9 12" for rank in range(3)]


def cmake_project(folder, language, text):
    source = shutil.copy(EXAMPLE, folder / {"C": "main.c", "CXX": "main.cpp"}[language])
    head = f"cmake_minimum_required(VERSION 3.18)\nproject(User {language})\nadd_executable(user {source})\n"
    (folder / "CMakeLists.txt").write_text(head + text)


def test_the_installed_command_finds_its_library(installed):
    assert str(installed) in run("ldd", installed / "bin/coterie").stdout


@pytest.mark.parametrize("compiler", [["cc", "-std=c11"], ["c++", "-std=c++11", "-xc++"]], ids=["c", "c++"])
@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(installed, tmp_path, compiler, static):
    (description,) = installed.rglob("coterie.pc")
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "coterie"]
    flags = run(*query, variables={"PKG_CONFIG_PATH": description.parent}).stdout.split()
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run(*compiler, *warnings, EXAMPLE, *["-static"] * static, *flags, "-o", tmp_path / "user")
    variables = {} if static else {"LD_LIBRARY_PATH": description.parent.parent}
    assert_example_works(installed / "bin/coterie", tmp_path / "user", variables=variables)


@pytest.mark.parametrize("language", ["C", "CXX"])
@pytest.mark.parametrize("target", ["coterie", "static"])
def test_find_package(installed, tmp_path, language, target):
    text = f"find_package(Coterie 0.1 REQUIRED)\ntarget_link_libraries(user Coterie::{target})\n"
    cmake_project(tmp_path, language, text)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    run("cmake", "--build", tmp_path / "build")
    assert ("libcoterie" in run("ldd", tmp_path / "build/user").stdout) == (target == "coterie")
    assert_example_works(installed / "bin/coterie", tmp_path / "build/user")


def test_add_subdirectory_needs_no_test_tools_and_installs_nothing(tmp_path):
    text = f'add_subdirectory("{ROOT}" coterie)\ntarget_link_libraries(user Coterie::static)\n'
    cmake_project(tmp_path, "C", text)
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-DBUILD_TESTING=ON")
    assert "cmocka" not in (build / "CMakeCache.txt").read_text().lower()
    run("cmake", "--build", build, "--parallel", 2)
    assert_example_works(build / "coterie/bin/coterie", build / "user")
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_without_tests_only_a_c_compiler_is_looked_for(tmp_path):
    run("cmake", "-S", ROOT, "-B", tmp_path, "-DBUILD_TESTING=OFF")
    cache = (tmp_path / "CMakeCache.txt").read_text()
    assert "\nCMAKE_C_COMPILER:" in cache
    assert not re.search(r"^\w*(cmocka|cxx_compiler|python|qemu|spin)", cache, re.MULTILINE | re.IGNORECASE)


def test_each_public_header_stands_alone(installed):
    headers = sorted((installed / "include/coterie").iterdir())
    assert [path.name for path in headers] == sorted(
        path.name for path in (ROOT / "include/coterie").iterdir()
    )
    run("cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-I", installed / "include", *headers)
