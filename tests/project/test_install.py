"""Weir as others get it: installed, packaged, or fetched into their own build."""

import contextlib
import json
import re
import shutil
import sqlite3

import pytest

from harness import BUILD, ROOT, built

HEADERS = sorted(path.name for path in (ROOT / "include/weir").glob("*.h"))
BASELINE = ROOT / "tests/libweir.abi"
OUTSIDE = ROOT / "tests/outside"


def exported(sandbox, library, *options):
    listed = sandbox.run("nm", "--defined-only", "--extern-only", *options, library).stdout
    return set(re.findall(r"^\w+ [^A] (\w+)", listed, re.M))


def check_job(sandbox, *command, **options):
    sandbox.write("orders.jsonl", "".join(f'{{"amount": {n}}}\n' for n in range(1, 101)))
    sandbox.run(*command, "orders.jsonl", **options)
    with contextlib.closing(sqlite3.connect(sandbox.path / "weir.db")) as database:
        assert database.execute("SELECT sum(amount) FROM sales").fetchone() == (5050,)
    for path in sandbox.path.glob("weir.db*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c11", "clang -xc -std=c11",
                                      "g++ -xc++ -std=c++17", "clang++ -xc++ -std=c++17"])
def test_each_header_compiles_alone(sandbox, compiler):
    files = [sandbox.write(f"{name}.txt", f"#include <weir/{name}>\n" * 2) for name in HEADERS]
    sandbox.run(*compiler.split(), "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only",
                "-I", ROOT / "include", *files)


def test_both_libraries_offer_what_the_headers_declare_and_nothing_else(sandbox):
    text = "".join((ROOT / "include/weir" / name).read_text() for name in HEADERS)
    declared = set(re.findall(r"^WEIR_API [^(]*\b(\w+)\(", text, re.M))
    assert "weir_consumer_run" in declared
    assert exported(sandbox, built("libweir.so"), "--dynamic") == declared
    assert exported(sandbox, built("libweir.a")) == declared


def compare_with_baseline(sandbox, description):
    # abidw takes a type for public by its header's name, which a private header may have too.
    text = "".join((ROOT / "include/weir" / name).read_text() for name in HEADERS)
    opaque = [name for name in re.findall(r"typedef struct (\w+) \1;", text)
              if f"struct {name} {{" not in text]
    sandbox.write("private", "".join(f"[suppress_type]\ntype_kind = struct\nname = {name}\n"
                                     for name in opaque))
    return sandbox.run("abidiff", "--no-added-syms", "--suppressions", "private", BASELINE,
                       sandbox.write("now.abi", description), status=None)


def test_programs_built_for_the_last_release_still_work(sandbox):
    now = sandbox.run(ROOT / "tools/abi.sh", built("libweir.so")).stdout
    assert "<function-decl name='weir_consumer_run'" in now
    report = compare_with_baseline(sandbox, now)
    assert report.returncode == 0, report.stdout + report.stderr


@pytest.mark.parametrize("old, new, breaks", [
    ("(name='WEIR_ACK' value=)'100'", r"\1'1'", True),
    ("(name='weir_error' size-in-bits=)'4096'", r"\1'8192'", True),
    ("(<function-decl name='weir_message_set_delay'.*\n.*\n).*\n", r"\1", True),
    ("weir_stream_fd", "weir_stream_descriptor", True),
    ("(name='weir_message' size-in-bits=')", r"\g<1>8", False),
])
def test_the_baseline_tells_a_public_change_from_a_private_one(sandbox, old, new, breaks):
    changed, count = re.subn(old, new, BASELINE.read_text())
    assert count > 0
    assert bool(compare_with_baseline(sandbox, changed).returncode & 4) == breaks


def test_an_installed_weir_serves_pkg_config_and_cmake_and_is_packaged(sandbox):
    """One test, since installing and packaging both write in the build's folder."""
    sandbox.run("cmake", "--install", BUILD, "--prefix", sandbox.path / "first")
    unit = (sandbox.path / "first/lib/systemd/system/weir.service").read_text()
    assert f"ExecStart={sandbox.path}/first/bin/weir " in unit
    prefix = (sandbox.path / "first").rename(sandbox.path / "moved")
    for path in ("lib/libweir.so.1", "share/man/man1/weir.1",
                 "share/bash-completion/completions/weir"):
        assert (prefix / path).exists()
    sandbox.run(prefix / "bin/weir", "--version")

    sandbox.env["PKG_CONFIG_PATH"] = prefix / "lib/pkgconfig"
    sandbox.run("sh", "-c", f"cc {OUTSIDE}/job.c $(pkg-config --cflags --libs weir) -o shared")
    check_job(sandbox, "./shared", env={"LD_LIBRARY_PATH": prefix / "lib"})
    sandbox.run("sh", "-c", f"cc {OUTSIDE}/job.c {prefix}/lib/libweir.a -Wl,--as-needed "
                "$(pkg-config --cflags --libs --static weir) -o static")
    check_job(sandbox, "./static")

    sandbox.run("cmake", "-S", OUTSIDE, "-B", "out", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    sandbox.run("ninja", "-C", "out")
    check_job(sandbox, "out/job_shared")
    check_job(sandbox, "out/job_static")

    sandbox.run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", sandbox.path, timeout=180)
    package, = sandbox.path.glob("weir_*.deb")
    needs = sandbox.run("dpkg-deb", "--field", package, "Depends").stdout
    assert all(name in needs for name in ("libuv1", "libpq5", "librdkafka1", "libmicrohttpd"))
    assert "-dev" not in needs
    sandbox.run("dpkg-deb", "--extract", package, "root")
    unit = (sandbox.path / "root/usr/lib/systemd/system/weir.service").read_text()
    assert "ExecStart=/usr/bin/weir " in unit
    sandbox.run("root/usr/bin/weir", "--version")


@pytest.mark.deadline(600)
def test_fetched_by_cmake_it_builds_with_clang_and_no_optional_library(sandbox):
    origin = sandbox.path / "origin"
    for folder in ("cmake", "include", "src", "tests/unit"):
        shutil.copytree(ROOT / folder, origin / folder)
    shutil.copy(ROOT / "CMakeLists.txt", origin)
    sandbox.run("sh", "-c", "git init -qb main && git add . && "
                "git -c user.name=test -c user.email=test commit -qm test", cwd=origin)
    sandbox.run("cmake", "-S", OUTSIDE, "-B", "out", "-GNinja", f"-DWEIR_URL=file://{origin}",
                "-DCMAKE_C_COMPILER=clang", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
                *(f"-DWEIR_WITH_{name}=OFF"
                  for name in ("POSTGRES", "KAFKA", "REDIS", "RABBITMQ")))
    assert "warning" not in sandbox.run("ninja", "-C", "out", "-j2", timeout=500).stdout
    check_job(sandbox, "out/job_shared")
    check_job(sandbox, "out/job_static")

    for entry in json.loads((sandbox.path / "out/compile_commands.json").read_text()):
        ours = "/weir-src/" in entry["file"]
        assert "-Werror" not in entry["command"] and ("-Wconversion" in entry["command"]) == ours
        assert not ours or "/weir-src/src/" in entry["file"]

    library = sandbox.path / "out/_deps/weir-build/libweir.so"
    assert exported(sandbox, library, "-D") == exported(sandbox, built("libweir.so"), "-D")
    needed = sandbox.run("readelf", "-d", library).stdout
    assert not re.search("libpq|rdkafka|hiredis|rabbitmq", needed)
    for source, env in [("kafka://127.0.0.1/orders", {}), ("amqp://127.0.0.1?queue=q", {}),
                        ("postgres://127.0.0.1/shop", {"WEIR_TABLE": "events"})]:
        job = sandbox.run("out/job_static", source, env=env, status=1)
        assert "this build of Weir has no" in job.stderr
