"""An export through a model API, as a careful user would write it with openai and aiolimiter.

    openai_export.py PORT INPUT OUTPUT [--concurrency N] [--requests N] [--tokens N] [--period S]

It asks the API on that loopback port about the `text` of each row of a CSV, which may be gzipped,
and appends a line for each answer. A second run passes over the rows that have their line.
"""

import argparse
import asyncio
import csv
import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import openai
from aiolimiter import AsyncLimiter

Row = tuple[int, dict[str, str]]

ANSWER_TOKENS = 20  # a guess, since a limiter must be paid before the answer is known


def finished_rows(output: Path) -> set[int]:
    lines = output.read_text().split("\n")[:-1] if output.exists() else []
    return {json.loads(line)["id"] for line in lines}


def open_text(path: Path) -> TextIO:
    return gzip.open(path, "rt", newline="") if path.suffix == ".gz" else path.open(newline="")


class Export:
    def __init__(self, options: argparse.Namespace, output: TextIO) -> None:
        self.output = output
        self.client = openai.AsyncOpenAI(
            base_url=f"http://127.0.0.1:{options.port}/v1", api_key="none", max_retries=8,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=False))
        self.requests = options.requests and AsyncLimiter(options.requests, options.period)
        self.tokens = options.tokens and AsyncLimiter(options.tokens, options.period)
        self.failures = 0

    async def ask(self, number: int, row: dict[str, str]) -> None:
        prompt = f"Classify: {row['text']}"
        if self.requests:
            await self.requests.acquire()
        if self.tokens:
            await self.tokens.acquire(len(prompt) // 4 + ANSWER_TOKENS)
        answer = await self.client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": prompt}])
        print(json.dumps({"id": number, "input": row, "result": answer.to_dict()}),
              file=self.output, flush=True)

    async def work(self, rows: Iterator[Row]) -> None:
        for number, row in rows:
            try:
                await self.ask(number, row)
            except openai.APIError as error:
                self.failures += 1
                print(f"row {number}: {error}", file=sys.stderr)


async def main(options: argparse.Namespace) -> int:
    finished = finished_rows(options.output)
    with open_text(options.input) as source, options.output.open("a") as output:
        rows = ((number, row) for number, row in enumerate(csv.DictReader(source), 1)
                if number not in finished)
        export = Export(options, output)
        await asyncio.gather(*(export.work(rows) for _ in range(options.concurrency)))
        await export.client.close()
    return 1 if export.failures else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--concurrency", type=int, default=10)
    parser.add_argument("--requests", type=float, help="the most in a period")
    parser.add_argument("--tokens", type=float, help="the most in a period")
    parser.add_argument("--period", type=float, default=60, help="in seconds")
    sys.exit(asyncio.run(main(parser.parse_args())))
