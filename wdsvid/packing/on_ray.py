"""Work on a Ray cluster: a planned shard, or a run of a layer, to each task."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from wdsvid.errors import Error, Outage, UsageError, require
from wdsvid.packing.executors import ProcessPool
from wdsvid.packing.output import Output
from wdsvid.packing.plan import Job, Plan
from wdsvid.packing.settings import Settings
from wdsvid.packing.shard_work import ShardMaker
from wdsvid.packing.state import Outline, Receipt
from wdsvid.storage.inputs import witnesses

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRIES = 10  # Of a task whose worker or node is lost.
_FEWEST_PENDING = 64
# How to reach storage. Settings that name a file or a profile belong to one machine.
_STORAGE_SETTING = re.compile(
    r"FSSPEC_\w+|AZURE_STORAGE_\w+|HF_(TOKEN|ENDPOINT)|STORAGE_EMULATOR_HOST|AWS_(ACCESS_KEY_ID|"
    r"SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT_URL\w*|EC2_METADATA_DISABLED)"
)


def make_on_ray(
    where: str | bool, output: Output, plan: Plan, numbers: list[int], timeout: int
) -> Iterator[tuple[int, Receipt]]:
    work = partial(_make, output.location, plan.identity, plan.settings, timeout)
    shards = ((number, list(plan.jobs(number))) for number in numbers)
    return ((number, receipt) for (number, _), receipt in run_on_ray(where, work, shards))


def run_on_ray(
    where: str | bool, work: Callable[[Item], Result], items: Iterable[Item], gpus: float = 0
) -> Iterator[tuple[Item, Result]]:
    """Yield results as they come. `where` is an address, or True to find or start a cluster."""
    address = None if where is True else where
    ray = require("ray", "ray")
    is_ours = not ray.is_initialized()
    pending: dict[Any, Item] = {}
    try:
        if is_ours:
            ray.init(address=address, include_dashboard=False, logging_level="error")
        if gpus and is_ours and not address and ray.cluster_resources().get("GPU", 0) < gpus:
            raise UsageError(f"gpus is {gpus}, and Ray has fewer. Give an address, or gpus=0.")
        # By default Ray ends a worker after each task with a GPU, and its model with it.
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_run)
        # As an object, because Ray shows a runtime environment on its dashboard.
        settings = {
            name: one for name, one in os.environ.items() if _STORAGE_SETTING.fullmatch(name)
        }
        shared, waiting = ray.put((settings, witnesses, work)), iter(items)
        while True:
            # More than can run, so that a cluster that scales sees the demand.
            most = max(_FEWEST_PENDING, int(2 * ray.cluster_resources().get("CPU", 0)))
            for item in islice(waiting, max(0, most - len(pending))):
                pending[task.remote(shared, item)] = item
            if not pending:
                return
            (done,), _ = ray.wait(list(pending))
            item, result = pending.pop(done), ray.get(done)
            if isinstance(result, Exception):
                raise result
            yield item, result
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


def _run(shared: tuple[Any, Any, Callable[[Item], Result]], item: Item) -> Result | Exception:
    from fsspec.config import conf, set_conf_env

    settings_of_storage, served, work = shared
    if "AWS_ACCESS_KEY_ID" in settings_of_storage:  # This node's token belongs to another key.
        os.environ.pop("AWS_SESSION_TOKEN", None)
    os.environ.update(settings_of_storage)
    set_conf_env(conf)
    witnesses.update(served)
    try:
        return work(item)
    except (Error, OSError, Outage) as error:
        return error  # As it is, without Ray's traceback in its message.


def shared_output(location: str) -> Output:
    if Outline.load(output := Output(location)) is None:
        raise Error(f"{location}: a Ray worker cannot see it. Use storage that all nodes share.")
    return output


def _make(
    location: str, identity: str, settings: Settings, timeout: int, shard: tuple[int, list[Job]]
) -> Receipt:
    (number, jobs), output = shard, shared_output(location)
    with output.scratch(f"shard-{number}") as scratch, ProcessPool(1, timeout) as pool:
        maker = ShardMaker(output, identity, settings, scratch, lambda _: None, lambda _: None)
        return maker.make(number, maker.prepared(pool, jobs))
