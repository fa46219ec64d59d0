"""Making planned shards on a Ray cluster, a shard to a task."""

import os
import re
from collections.abc import Iterator
from typing import Any

from wdsvid.errors import Error, Outage, require
from wdsvid.packing.executors import ProcessPool
from wdsvid.packing.output import Output
from wdsvid.packing.plan import Job, Plan
from wdsvid.packing.settings import Settings
from wdsvid.packing.shard_work import ShardMaker
from wdsvid.packing.state import Outline, Receipt
from wdsvid.storage.inputs import witnesses

_RETRIES = 10  # Of a task whose worker or node is lost.
_FEWEST_PENDING = 64
# How to reach storage. Settings that name a file or a profile belong to one machine.
_STORAGE_SETTING = re.compile(
    r"FSSPEC_\w+|AZURE_STORAGE_\w+|HF_(TOKEN|ENDPOINT)|STORAGE_EMULATOR_HOST|AWS_(ACCESS_KEY_ID|"
    r"SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT_URL\w*|EC2_METADATA_DISABLED)"
)


def make_on_ray(
    address: str | None, output: Output, plan: Plan, numbers: list[int], timeout: int
) -> Iterator[tuple[int, Receipt]]:
    """Yield the shards as they finish. With no `address`, Ray finds a cluster or starts one."""
    ray = require("ray", "ray")
    is_ours = not ray.is_initialized()
    pending: dict[Any, int] = {}
    try:
        if is_ours:
            ray.init(address=address, include_dashboard=False, logging_level="error")
        task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_make)
        # As an object, because Ray shows a runtime environment on its dashboard.
        settings = {
            name: one for name, one in os.environ.items() if _STORAGE_SETTING.fullmatch(name)
        }
        access, waiting = ray.put((settings, witnesses)), numbers[::-1]
        while waiting or pending:
            # More than can run, so that a cluster that scales sees the demand.
            most = max(_FEWEST_PENDING, 2 * ray.cluster_resources().get("CPU", 0))
            while waiting and len(pending) < most:
                number = waiting.pop()
                shared = access, output.location, plan.identity, plan.settings, timeout
                pending[task.remote(*shared, number, list(plan.jobs(number)))] = number
            (done,), _ = ray.wait(list(pending))
            number, result = pending.pop(done), ray.get(done)
            if isinstance(result, Exception):
                raise result
            yield number, result
    except (ConnectionError, ray.exceptions.RayError) as error:
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise Error(
            f"Ray failed ({cause[0]}). Check the cluster, and run the same command again."
        ) from error
    finally:
        for reference in pending if ray.is_initialized() and not is_ours else ():
            ray.cancel(reference, force=True)
        if is_ours:
            ray.shutdown()


def _make(
    access: tuple[dict[str, str], dict[str, tuple[str, ...]]],
    location: str,
    identity: str,
    settings: Settings,
    timeout: int,
    number: int,
    jobs: list[Job],
) -> Receipt | Exception:
    from fsspec.config import conf, set_conf_env

    settings_of_storage, served = access
    if "AWS_ACCESS_KEY_ID" in settings_of_storage:  # This node's token belongs to another key.
        os.environ.pop("AWS_SESSION_TOKEN", None)
    os.environ.update(settings_of_storage)
    set_conf_env(conf)
    witnesses.update(served)
    try:
        output = Output(location)
        if Outline.load(output) is None:
            raise Error(
                f"{location}: a Ray worker cannot see it. Use storage that all nodes share."
            )
        with output.scratch(f"shard-{number}") as scratch, ProcessPool(1, timeout) as pool:
            maker = ShardMaker(output, identity, settings, scratch, lambda _: None, lambda _: None)
            return maker.make(number, maker.prepared(pool, jobs))
    except (Error, OSError, Outage) as error:
        return error  # As it is, without Ray's traceback in its message.
