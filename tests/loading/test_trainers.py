"""The manual's recipes, with the real trainers."""

import shutil
from types import SimpleNamespace

import pytest
import torch

import wdsvid
from tests.helpers import contents, packed
from tests.manual import recipe
from tests.scenes import write_numbered
from wdsvid import stages

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PIPELINE = [stages.SampleClip(2), stages.Decode()]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)
    yield
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(True)
    GradientState._reset_state()


@pytest.fixture
def names(numbered):
    return {
        "wdsvid": wdsvid,
        "shards": numbered,
        "pipeline": PIPELINE,
        "GLOBAL_BATCH": 6,
        "EPOCHS": 2,
    }


def epochs(numbered, batch_size):
    loader = wdsvid.Loader(numbered, PIPELINE, batch_size)
    return [*loader, *loader]


def test_lightning_fits_validates_tests_and_predicts(numbered, names):
    import lightning

    trained, evaluated = [], []

    class Module(recipe("LightningModule", lightning=lightning, **names)["Module"]):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            trained.append(batch)
            return self.weight.sum()

        def validation_step(self, batch):
            if not self.trainer.sanity_checking:
                evaluated.extend(batch["label"].tolist())
            return batch["label"]

        test_step = predict_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer, module = lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet), Module()
    trainer.fit(module)
    assert contents(trained) == contents(epochs(numbered, 6))
    trainer.validate(module)
    trainer.test(module)
    assert torch.cat(trainer.predict(module)).tolist() == list(range(23))
    assert evaluated == 5 * list(range(23))


@pytest.mark.parametrize("epoch_size", [None, 18])
def test_lightning_resumes_after_an_append(numbered, tmp_path, epoch_size):
    import lightning

    shards = shutil.copytree(numbered, tmp_path / "shards")

    def load():
        return wdsvid.Loader(shards, PIPELINE, 6, epoch_size=epoch_size)

    def fit(checkpoint=None):
        trained = []

        class Module(lightning.LightningModule):
            def train_dataloader(self):
                return load()

            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def training_step(self, batch):
                trained.append(batch)
                return self.weight.sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        saver = lightning.pytorch.callbacks.ModelCheckpoint
        saving = [
            saver("saved", "{step}", save_top_k=-1, every_n_train_steps=1),
            saver("saved", "{epoch}", save_top_k=-1),
        ]
        lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            reload_dataloaders_every_n_epochs=0 if epoch_size else 1,
            logger=False,
            enable_progress_bar=False,
            enable_checkpointing=not checkpoint,
            callbacks=[] if checkpoint else saving,
        ).fit(Module(), ckpt_path=checkpoint)
        return trained

    old = fit()
    video = write_numbered(tmp_path / "new.mp4", 4)
    packed([{"video": video, "source": f"new{n}.mp4"} for n in range(8)], shards, append=True)
    loader = load()
    new = [list(loader) for _ in range(3)]
    assert (len(old), len(loader)) == (9, 3 if epoch_size else 5)
    rests = {"step=1": old[1:3] + new[1], "epoch=0": new[1], "step=5": old[5:6]}
    rests |= {"step=3": new[1]} if epoch_size else {}  # An epoch's last batch; see the manual.
    for name, rest in rests.items():
        assert contents(fit(f"saved/{name}.ckpt")) == contents(rest + new[2]), name


def test_accelerate_ends_an_accumulation_as_with_a_prepared_dataloader(numbered, names):
    from accelerate import Accelerator

    accelerator, synced = Accelerator(cpu=True, gradient_accumulation_steps=2), []
    model, prepared = accelerator.prepare(
        torch.nn.Linear(1, 1), torch.utils.data.DataLoader(range(3))
    )

    def train_step(_):
        synced.append(accelerator.sync_gradients)

    made = recipe("accumulate", train_step=train_step, **names)
    made["train"](accelerator, model, made["accelerated_loader"](accelerator, 6))
    for batch in (batch for _ in range(2) for batch in prepared):
        with accelerator.accumulate(model):
            train_step(batch)
    assert synced == 4 * [False, True, True]


def test_accelerate_is_told_deepspeeds_batch_size(names):
    from accelerate.utils import DeepSpeedPlugin

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.environ", {})  # The plugin writes to it.
        plugin = DeepSpeedPlugin(zero_stage=2)
    assert plugin.is_auto("train_micro_batch_size_per_gpu")
    accelerator = SimpleNamespace(
        state=SimpleNamespace(deepspeed_plugin=plugin), register_for_checkpointing=id
    )
    recipe("accumulate", **names)["accelerated_loader"](accelerator, 6)
    assert plugin.get_value("train_micro_batch_size_per_gpu") == 6


@pytest.mark.parametrize("accumulation", [1, 2])
def test_hugging_faces_trainer_resumes_anywhere(numbered, names, accumulation):
    import transformers

    def batches_of_run(checkpoint=None):
        seen = []

        class Model(torch.nn.Linear):
            def forward(self, **batch):
                seen.append(batch)
                return {"loss": self.weight.sum()}

        arguments = transformers.TrainingArguments(
            "run",
            num_train_epochs=2,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=accumulation,
            save_steps=1,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        trainer = recipe("transformers.Trainer", transformers=transformers, **names)["Trainer"]
        trainer(Model(1, 1), arguments).train(checkpoint)
        return contents(seen)

    whole = batches_of_run()
    assert whole == contents(epochs(numbered, 4))
    batches_done = {1: [2, 5, 8], 2: [2, 4, 5, 7]}[accumulation]
    steps = batches_done if accumulation == 1 else [1, 2, 3, 4]
    for step, done in zip(steps, batches_done, strict=True):
        assert batches_of_run(f"run/checkpoint-{step}") == whole[4 * done :]
