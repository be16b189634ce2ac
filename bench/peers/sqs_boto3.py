"""A boto3 loop with an empty handler, tuned for the least CPU: sqs_boto3.py ENDPOINT URL COUNT

Each thread receives and deletes ten at a time. It asks for no attributes, validates no parameters
and renews no leases.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.config import Config

THREADS = 4

endpoint, url, count = sys.argv[1:]
sqs = boto3.client("sqs", endpoint_url=endpoint, region_name=os.environ["AWS_REGION"],
                   config=Config(parameter_validation=False, max_pool_connections=THREADS))
done: list[None] = []


def poll(_: int) -> None:
    while len(done) < int(count):
        reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=1)
        entries = [{"Id": str(index), "ReceiptHandle": message["ReceiptHandle"]}
                   for index, message in enumerate(reply.get("Messages", []))]
        if entries:
            sqs.delete_message_batch(QueueUrl=url, Entries=entries)
            done.extend([None] * len(entries))


with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(poll, range(THREADS)))
