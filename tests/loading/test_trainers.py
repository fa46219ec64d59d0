"""The manual's recipes, with the real trainers."""

from types import SimpleNamespace

import pytest
import torch

import wdsvid
from tests.helpers import contents
from tests.manual import recipe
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
