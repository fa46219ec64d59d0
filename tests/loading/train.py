"""A tiny training job for torchrun. It logs what each rank receives, and saves after every step.

train.py FRAMEWORK SHARDS FOLDER [STEP TO BE KILLED AFTER]
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import wdsvid
from tests.helpers import contents
from tests.manual import recipe
from wdsvid import stages

GLOBAL_BATCH, EPOCHS = 6, 2
PIPELINE = [
    stages.SampleClip(3, stride=2),
    stages.RandomCrop(40, 40),
    stages.RandomFlip(),
    stages.Decode(),
]


def make_model():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 1)


def loss_of(model, batch):
    colours = batch["video"].float().mean((1, 3, 4)) / 255
    return (model(colours)[:, 0] - batch["label"] / 23).square().mean()


class Job:
    def __init__(self, shards, folder, last_step=None):
        self.shards, self.folder, self.last_step = (
            shards,
            Path(folder),
            last_step and int(last_step),
        )
        self.rank, self.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.checkpoint = self.folder / "checkpoint"

    def loader(self):
        workers = 2 if self.world_size == 1 else 0
        return wdsvid.Loader(
            self.shards, PIPELINE, GLOBAL_BATCH // self.world_size, num_workers=workers
        )

    def log(self, step, batch):
        (self.folder / f"step-{step:02d}-rank-{self.rank}.json").write_text(
            json.dumps(contents([batch]))
        )

    def maybe_die(self, step):
        torch.distributed.barrier()
        if step == self.last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def ddp(self):
        torch.distributed.init_process_group("gloo")
        model, loader, step = make_model(), self.loader(), 0
        if self.checkpoint.exists():
            saved = torch.load(self.checkpoint)
            model.load_state_dict(saved["model"])
            loader.load_state_dict(saved["loader"])
            step = saved["step"]
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        optimiser = torch.optim.SGD(parallel.parameters(), 0.1)
        for epoch in range(loader.state_dict()["epoch"], EPOCHS):
            loader.set_epoch(epoch)
            for batch in loader:
                optimiser.zero_grad()
                loss_of(parallel, batch).backward()
                optimiser.step()
                self.log(step := step + 1, batch)
                if self.rank == 0:
                    torch.save(
                        {"model": model.state_dict(), "loader": loader.state_dict(), "step": step},
                        self.checkpoint,
                    )
                self.maybe_die(step)

    def groups(self):
        """Two ranks that split one model: each is alone in its data-parallel group."""
        torch.distributed.init_process_group("gloo")
        group = [torch.distributed.new_group([rank]) for rank in range(self.world_size)][self.rank]
        self.log(
            1, next(iter(wdsvid.Loader(self.shards, PIPELINE, GLOBAL_BATCH, process_group=group)))
        )

    def too_early(self):
        """Only the loader that was told to read everything may be made before the ranks join."""
        told = wdsvid.Loader(self.shards, PIPELINE, GLOBAL_BATCH, world_size=1)
        untold = self.loader()
        torch.distributed.init_process_group("gloo")
        self.log(1, next(iter(told)))
        torch.distributed.barrier()
        self.log(2, next(iter(untold)))

    def accelerate(self):
        from accelerate import Accelerator

        accelerator, model = Accelerator(cpu=True), make_model()
        model, optimiser = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
        loader = self.loader()
        accelerator.register_for_checkpointing(loader)
        if self.checkpoint.exists():
            accelerator.load_state(self.checkpoint)
        for epoch in range(loader.state_dict()["epoch"], EPOCHS):
            loader.set_epoch(epoch)
            for batch in loader:
                optimiser.zero_grad()
                accelerator.backward(loss_of(model, batch))
                optimiser.step()
                self.log(step := epoch * len(loader) + loader.state_dict()["step"], batch)
                accelerator.save_state(self.checkpoint)
                self.maybe_die(step)

    def trainer(self):
        import transformers

        job = self

        class Model(torch.nn.Linear):
            def forward(self, **batch):
                job.maybe_die(trainer.state.global_step)
                job.log(trainer.state.global_step + 1, batch)
                return {"loss": loss_of(super().forward, batch)}

        arguments = transformers.TrainingArguments(
            self.checkpoint,
            num_train_epochs=EPOCHS,
            per_device_train_batch_size=GLOBAL_BATCH // self.world_size,
            save_steps=1,
            use_cpu=True,
            ddp_backend="gloo",
            report_to=[],
        )
        names = {"transformers": transformers, "wdsvid": wdsvid, "pipeline": PIPELINE}
        kind = recipe("transformers.Trainer", shards=self.shards, **names)["Trainer"]
        trainer = kind(Model(3, 1), arguments)
        trainer.train(any(self.checkpoint.glob("checkpoint-*")))

    def lightning_by_epoch(self):
        self.lightning(every=None)

    def lightning(self, every=1):
        import lightning

        job = self

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = make_model()

            def train_dataloader(self):
                return job.loader()

            def training_step(self, batch):
                job.maybe_die(self.global_step)
                job.log(self.global_step + 1, batch)
                return loss_of(self.model, batch)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            self.folder, "last", every_n_train_steps=every, enable_version_counter=False
        )
        trainer = lightning.Trainer(
            accelerator="cpu",
            strategy="ddp",
            devices=self.world_size,
            max_epochs=EPOCHS,
            callbacks=[saver],
            logger=False,
            enable_progress_bar=False,
        )
        saved = self.folder / "last.ckpt"
        trainer.fit(Module(), ckpt_path=saved if saved.exists() else None)


if __name__ == "__main__":
    getattr(Job(*sys.argv[2:]), sys.argv[1])()
    torch.distributed.destroy_process_group()
