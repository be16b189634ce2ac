"""The README's examples, and the links between the pages of the manual."""

import gzip
import json
import re
import shlex

from harness import ROOT
from manual import examples, run_examples
from servers.model_api import start_model_api


def test_the_jobs_work_as_written_and_a_second_run_adds_nothing(sandbox):
    api = start_model_api(sandbox)
    sandbox.env["API_KEY"] = "anything"
    sandbox.write("reviews.csv.gz", gzip.compress(b'text\n"good, ""quick"""\nlate\n'))
    for _ in range(2):
        *_, totals = run_examples(sandbox, "README.md", replace={"https://api.example": api})
        assert totals.stdout == "c1|5050\n"
        assert sorted((line["input"]["text"], line["result"]["choices"][0]["message"]["content"])
                      for line in map(json.loads, sandbox.lines("answers.jsonl"))) == [
            ('good, "quick"', "positive"), ("late", "negative")]


def test_the_other_jobs_pass_the_check(sandbox):
    jobs = [line for example in examples("README.md") if "norun" in example.marks
            for line in example.text.replace("\\\n", "").splitlines()
            if line.startswith("weir run")]
    assert len(jobs) >= 3
    for job in jobs:
        sandbox.run("weir", "check", "--offline", *shlex.split(job)[2:], env={"CRM_SECRET": "s"})


def test_every_link_leads_somewhere_and_every_page_is_listed():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
    for page in pages[1:]:
        assert f"({page.relative_to(ROOT)})" in pages[0].read_text()
