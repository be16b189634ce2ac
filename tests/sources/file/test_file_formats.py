"""CSV, JSON and compressed files, as people really save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import shutil
import subprocess
import tarfile
import zipfile

import pytest

import old_release
from files import append, numbered

old_weir = old_release.old_weir

ROWS = [{"id": "00123", "name": "Zoë", "price": "1,50"},
        {"id": "2", "name": 'say "hi"\nand go', "price": "20,00"},
        {"id": "3", "name": " a; b ", "price": ""}]
KEPT = ("--name", "kept")
ECHO_ID = ("--sink", 'exec:echo "$WEIR_MESSAGE_ID"', "--order", "all")


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def zstd(data):
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


def zipped(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return data.getvalue()


def tarred():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"))
    return data.getvalue()


def read(sandbox, name, content, *words, status=0):
    """A name of - sends the content through standard input."""
    if name != "-" and content is not None:
        sandbox.write(name, content)
    return sandbox.run("weir", "run", "--source", name, *words, status=status,
                       input=content if name == "-" else "")


def messages(weir):
    return [json.loads(line) for line in weir.stdout_bytes.splitlines()]


CLEAN = table()
RAW = CLEAN.encode()
HEADER, BODY = CLEAN.split("\n", 1)
SAME_TABLE = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + table(lineterminator="\r\n"),
    "cr": table(lineterminator="\r\n").replace("\r\n", "\r"),
    "cr cr lf": table(lineterminator="\r\r\n"),
    "no last line feed": CLEAN.rstrip("\n"),
    "all in quotes": table(quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "a space after each comma":
        table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "excel's sep line": "sep=^\r\n" + table(delimiter="^"),
    "excel's unicode text": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "empty rows": "\n,,\n" + HEADER + "\n\n \n" + BODY + ",,\n,,\n\n",
    "a title": "Orders\n" + table(delimiter=";"),
    "a padded title and notes": "Orders,,\nExported,2030-01-01,\n,,\n" + CLEAN,
    "a title with a comma": "Orders, March\n\n" + table(delimiter=";"),
    "comments": "# made by hand\n# on Monday, early\n" + CLEAN,
    "trailing separators": table(lineterminator=",\n"),
    "those on the header alone": HEADER + ",\n" + BODY,
    "those on the rows alone": HEADER + "\n" + table(lineterminator=",\n").split("\n", 1)[1],
    "joined files": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "gzip members": gzip.compress(RAW[:20]) + gzip.compress(RAW[20:]) + bytes(100),
    "zstd": zstd(RAW[:20]) + zstd(RAW[20:]),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(RAW[:20], 1) + bz2.compress(RAW[20:]),
    "an array": json.dumps(ROWS),
    "an indented array": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "commas first": "[" + "\n,".join(map(json.dumps, ROWS)) + "\n]",
    "pages of arrays": json.dumps(ROWS[:1], indent=1) + "\n" + json.dumps(ROWS[1:]),
    "indented values": "\n".join(json.dumps(row, indent=4) for row in ROWS),
    "gzipped lines": gzip.compress("\n".join(map(json.dumps, ROWS)).encode("utf-16")),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_how_a_table_was_saved_changes_nothing(sandbox, form):
    for name in ("EXPORT.CSV", "-"):
        assert messages(read(sandbox, name, SAME_TABLE[form])) == ROWS


@pytest.mark.parametrize("content, words, rows", [
    (CLEAN.encode("cp1252"), ["--encoding", "windows-1252"], ROWS),
    (CLEAN.encode("utf-16-be"), ["--encoding", "UTF-16BE"], ROWS),
    ("\ufeff" + CLEAN, ["--encoding", "windows-1252"], ROWS),
    ("a;b,c\nd;e,f\n", ["--delimiter", ";"], [{"a": "d", "b,c": "e,f"}]),
    ("a b\n1 2\n", ["--delimiter", "space"], [{"a": "1", "b": "2"}]),
    ("a,b\tc\n1,2\t3\n", ["--delimiter", "\t"], [{"a,b": "1,2", "c": "3"}]),
    ("id,2\nx,3\n", ["--format", "csv"], [{"id": "x", "2": "3"}]),
    ("id\n007\n8\n", [], [{"id": "007"}, {"id": "8"}]),
    ('"to"\n"a@b.example"\n', [], [{"to": "a@b.example"}]),
    ("tags\nred\na|b\nblue\n", [], [{"tags": "red"}, {"tags": "a|b"}, {"tags": "blue"}]),
    ("land,2029,2030\nFR,1,2\n", [], [{"land": "FR", "2029": "1", "2030": "2"}]),
    (",id, id ,id_2\n0,1,2,3\n", [], [{"column1": "0", "id": "1", "id_3": "2", "id_2": "3"}]),
    ('size,n\n5" disk,1\n', [], [{"size": '5" disk', "n": "1"}]),
    ("firm,n\nBP,1\nTotal,2\n", [], [{"firm": "BP", "n": "1"}, {"firm": "Total", "n": "2"}]),
    ("id,name\n", [], []),
    (bz2.compress(b""), [], []),
    ("1\n2\n", [], [1, 2]),
    ('{"a": 1}{"a": 1.50}[2,"]"]', ["--format", "json"], [{"a": 1}, {"a": 1.5}, 2, "]"]),
], ids=lambda value: repr(value)[:24])
def test_particular_files(sandbox, content, words, rows):
    assert messages(read(sandbox, "in.csv", content, *words)) == rows


@pytest.mark.parametrize("content, cause", [
    (CLEAN.encode("cp1252"), "is not UTF-8 at line 2: set `encoding`"),
    (CLEAN.encode("utf-16-le"), "set `encoding` to UTF-16LE"),
    (CLEAN.encode("utf-16")[:-1], "is cut off"),
    ("a;b,c\nd;e,f\n", "say which with `delimiter`"),
    (BODY, "doubtful header on line 1: it has values"),
    ("id,mass\n,kg\n1,5\n2,6\n", "line 2 looks like more of it"),
    ("Exported,today\n" + CLEAN, "it has 2 cells, and most rows have 3"),
    ("Orders, March\n\nid,name\n1,Ann\n2,Bo\n", "line 3 looks more like one"),
    (zipped("rows.csv"), "is a zip archive"),
    (zipped("[Content_Types].xml", "xl/workbook.xml"), "is a spreadsheet"),
    (tarred(), "is a tar archive"),
    (gzip.compress(RAW)[:-1], "is cut off or damaged"),
], ids=lambda value: value[:20] if isinstance(value, str) else "")
def test_what_could_be_misread_is_refused_by_its_cause(sandbox, content, cause):
    weir = read(sandbox, "in.csv", content, status=2)
    assert cause in weir.stderr and weir.stdout == ""


def test_any_column_can_be_selected(sandbox):
    weir = read(sandbox, "in.csv", "n,km/h (~)\n1,5\n2,6\n", "--filter", "column:km/h (~)=6")
    assert [row["n"] for row in messages(weir)] == ["2"]


@pytest.mark.parametrize("words, complaint", [
    (["--delimiter", "||"], "one ASCII character"),
    (["--delimiter", ";", "--format", "json"], "is for CSV"),
    (["--encoding", "klingon"], "iconv -l"),
])
def test_bad_options_are_usage_errors(sandbox, words, complaint):
    assert complaint in read(sandbox, "in.csv", CLEAN, *words, status=2).stderr


@pytest.mark.asan
def test_bad_rows_are_rejects_named_by_their_lines(sandbox):
    bad = {5: b"3", 6: b"4,Smith, Ann", 7: b'5,"5" disk"', 8: b"6,\xff", 11: b"Total,8"}
    content = b"\n".join(['n,text\n1,"two\nlines"\n2,Zoë'.encode(), *list(bad.values())[:4],
                          b"7," + b"x" * 2000, "8,Noël".encode(), bad[11]])
    weir = read(sandbox, "in.csv", content, *KEPT, "--max-message-size", "1KiB", status=3)
    assert [row["n"] for row in messages(weir)] == ["1", "2", "8"]
    listed = messages(sandbox.run("weir", "dead", "list", "--source", "in.csv", *KEPT))
    letters = {int(letter["id"].split(":")[1]): letter for letter in listed}
    assert sorted(letters) == [5, 6, 7, 8, 9, 11] and "line 5 is a dead letter" in weir.stderr
    assert all(letters[line]["body"].encode() == bad[line] for line in (5, 6, 7, 11))
    assert letters[6]["error"] == "the row has 3 cells, and the header has 2"
    assert "quote" in letters[7]["error"] and "UTF-8" in letters[8]["error"]


def test_a_bad_item_is_a_reject_named_by_its_number(sandbox):
    weir = read(sandbox, "in.json", '[\n{"n": 1},\n{"n": 2 3},\nNaN,\n{"n": 4},\n]', status=3)
    assert messages(weir) == [{"n": 1}, {"n": 4}] and "item 2 is rejected" in weir.stderr


MANY = [{"n": str(n), "text": f"row\n{n * n:x}"} for n in range(40000)]


def spoil(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


def flip_last_checksum(data):
    return data[:-8] + bytes([data[-8] ^ 1]) + data[-7:]


@pytest.mark.asan
@pytest.mark.parametrize("write, damage, cause", [
    (lambda: gzip.compress(table(MANY).encode(), 1), lambda data: data[:-9000], "cut off"),
    (lambda: gzip.compress(table(MANY).encode(), 1), flip_last_checksum, "incorrect data check"),
    (lambda: json.dumps(MANY), lambda text: text[:-1], "ends inside a JSON array"),
    (lambda: json.dumps(MANY, indent=1), lambda text: spoil(text, '"30000"', '"30000'),
     "is not JSON at line 120003"),
    (lambda: table(MANY), lambda text: spoil(text, "\n30000,", '\n"30000,\n'), "line 60002"),
], ids=["cut gzip", "damaged gzip", "cut array", "open string", "open quote"])
def test_a_broken_file_is_an_error_and_goes_on_once_it_is_mended(sandbox, write, damage, cause):
    whole = write()
    broken = read(sandbox, "export", damage(whole), *KEPT, status=1)
    mended = read(sandbox, "export", whole, *KEPT)
    assert cause in broken.stderr and broken.stdout and messages(broken) + messages(mended) == MANY


def test_a_late_sign_of_another_encoding_stops_the_run_until_it_is_named(sandbox):
    rows = MANY + [{"n": "Zoë", "text": "€"}]
    stopped = read(sandbox, "in.csv", table(rows).encode("cp1252"), *KEPT, status=1)
    named = read(sandbox, "in.csv", None, *KEPT, "--encoding", "windows-1252")
    assert "line 80002" in stopped.stderr and messages(stopped) + messages(named) == rows


def test_ids_and_the_position_outlast_growing_and_saving_in_another_way(sandbox):
    first = read(sandbox, "in.csv", table(ROWS[:2]), *KEPT, *ECHO_ID).stdout.split()
    resaved = gzip.compress(table(delimiter=";", lineterminator="\r\n").encode("utf-16"))
    more = read(sandbox, "in.csv.gz", resaved, *KEPT, *ECHO_ID).stdout.split()
    assert [id.split(":")[1] for id in first + more] == ["2", "3", "5"]
    sandbox.run("weir", "reset", "--source", "in.csv.gz", *KEPT, "--to", "2")
    assert read(sandbox, "in.csv.gz", None, *KEPT, *ECHO_ID).stdout.split() == first[1:] + more


@pytest.mark.parametrize("name, before, added, status", [
    ("in.json", numbered(3), numbered(2, first=4), 0),
    ("in.csv", numbered(3), numbered(2, first=4), 0),
    ("in.csv", "id\n1\n2\n3\n", "4\n5\n", 3),
], ids=["lines in .json", "lines in .csv", "one column"])
def test_what_release_1_began_goes_on_with_the_same_ids(sandbox, old_weir, name, before, added,
                                                        status):
    sandbox.write(name, before)
    words = ("run", "--source", name, *ECHO_ID, "--store")
    sandbox.run(old_weir, *words, "sqlite:old.db", status=status)
    for path in sandbox.path.glob("old.db*"):
        shutil.copy(path, sandbox.path / path.name.replace("old", "new"))
    append(sandbox, added, name)
    expected = sandbox.run(old_weir, *words, "sqlite:old.db").stdout
    assert sandbox.run("weir", *words, "sqlite:new.db").stdout == expected != ""


def test_a_followed_csv_gives_whole_rows_through_a_rotation(sandbox):
    path = sandbox.write("in.csv", 'n,text\n1,a\n2,"two\n')
    weir = sandbox.start("weir", "run", "--source", "in.csv", "--follow", *KEPT)
    weir.wait_for_output('"n":"1"')
    append(sandbox, 'lines"\n3,', "in.csv")
    weir.wait_for_output('"n":"2"')
    weir.stop()
    append(sandbox, "c", "in.csv")
    path.rename(sandbox.path / "in.csv.1")
    path.write_text("text;n\nd;4\n")
    again = sandbox.start("weir", "run", "--source", "in.csv", "--follow", *KEPT)
    again.wait_for_output('"n":"4"')
    texts = [row["text"] for row in messages(weir) + messages(again.stop())]
    assert texts == ["a", "two\nlines", "c", "d"]


def test_a_silent_pipe_of_compressed_text_does_not_delay_a_stop(sandbox):
    weir = sandbox.start("weir", "run", "--source", "-", "--format", "json", stdin=subprocess.PIPE)
    weir.popen.stdin.write(gzip.compress(b'[{"n": 1}, {"n": 2'))
    weir.popen.stdin.flush()
    weir.wait_for_output('"n":1')
    weir.stop()


def random_cell(chance):
    pieces = ['"', '""', ",", ";", "\t", "|", "\n", "\r\n", "\r", " ", "\\", "'", "#", "é", "語",
              "🙂", "\x01", "007", "1,5", "word", "x" * 300]
    return "".join(chance.choices(pieces, k=chance.choice([0, 1, 1, 2, 5, 12])))


def random_table(chance):
    """Text that Python's writer made, with some lines added that it would not have written."""
    width = chance.randint(1, 8)
    dialect = {"delimiter": chance.choice(",;\t|")}
    ending = chance.choice(["\n", "\r\n", "\r"])
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = []
    for n in range(chance.choice([2, 10, 100, 2000])):
        row = [random_cell(chance) if n else f"name {i}" for i in range(width)]
        line = io.StringIO()
        csv.writer(line, quoting=quoting, **dialect).writerow(row)
        lines.append(line.getvalue()[:-2])
        if chance.random() < 0.05:
            lines.append(chance.choice(["", dialect["delimiter"].join([' 5" x '] * width)]))
    return ending.join(lines) + chance.choice(["", ending]), dialect


@pytest.mark.asan
def test_csv_is_read_as_python_reads_it(sandbox):
    for seed in range(int(os.environ.get("CSV_TABLES", 25))):
        chance = random.Random(seed)
        text, dialect = random_table(chance)
        rows = csv.DictReader(io.StringIO(text, newline=""), **dialect)
        expected = [row for row in rows if "".join(row.values()).strip(" \t\r\n")]
        data = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"]))
        data = gzip.compress(data, 1) if chance.random() < 0.3 else data
        words = ["--delimiter", dialect["delimiter"]] if len(rows.fieldnames) == 1 else []
        weir = read(sandbox, chance.choice(["-", "in.csv"]), data, "--format", "csv", *words)
        assert messages(weir) == expected, f"seed {seed}"
