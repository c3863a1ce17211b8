"""An account that is set up for gpurig, used with no more rights than its policy gives."""

import json
from typing import Any

from support.runner import Gpurig, wait_until

ON_AWS = ("--on", "aws", "--gpu", "T4", "--spot", "--yes")
UNCHECKED = ("--env", "GPURIG_PREFLIGHT=0")


class Account:
    def __init__(self, gpurig: Gpurig, cloud: Any, *init_options: str) -> None:
        self._gpurig, self._cloud = gpurig, cloud
        gpurig.env["GPURIG_CHECKIP_URL"] = f"{cloud.url}/checkip"
        gpurig("cloud", "init", "aws", "--yes", *init_options)
        self.policy = json.loads(gpurig("cloud", "init", "aws", "--policy").stdout)
        cloud.become(self.policy)
        self.s3 = cloud.client("s3")
        names = [each["Name"] for each in self.s3.list_buckets()["Buckets"]]
        [self.bucket] = [name for name in names if name.startswith("gpurig")]

    def start(self, *args: Any, **options: Any) -> str:
        return str(self._gpurig("run", *ON_AWS, "--detach", *args, **options).stdout.strip())

    def objects(self, prefix: str = "") -> dict[str, bytes]:
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
        keys = [each["Key"] for page in pages for each in page.get("Contents", [])]
        return {key: self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read() for key in keys}

    def record(self, job: str) -> Any:
        key = f"jobs/{job}/record.json"
        return json.loads(self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read())

    def edit_record(self, job: str, record: Any) -> None:
        key = f"jobs/{job}/record.json"
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=json.dumps(record))

    def wait_for(self, job: str, state: str, attempt: int = 1) -> None:
        def reached() -> bool:
            record = self.record(job)
            assert record["state"] in (state, "starting", "running", "recovering"), record["reason"]
            return bool(record["state"] == state and record["attempt"]["number"] == attempt)

        wait_until(reached, 180, 0.2)

    def billing(self) -> list[str]:
        """What is left beside the security groups, which are free."""
        return [each for each in self._cloud.leftovers() if not each.startswith("sg-")]

    def wait_until_nothing_bills(self) -> None:
        wait_until(lambda: not self.billing(), 90, 0.2)
