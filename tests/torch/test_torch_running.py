"""A loader's statistics, origins and skip, and loading it with another batch size."""

import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from torch.utils.data import DataLoader

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore")


def batches(size=3, *, sized=True):
    rows = hr.Dataset.range(12) if sized else hr.Dataset.range(12).filter(lambda _: True)
    return rows.shuffle(12, seed=0).batch(size).prefetch(2)


def rows_of(loader):
    return [origin.row for origin in loader.origins()]


def rest_of(loader):
    return [row for batch in loader for row in batch.tolist()]


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("accelerated", [False, True])
def test_origins_are_of_the_batch_in_hand_and_statistics_span_the_passes(sized, accelerated):
    dataset = batches(sized=sized)
    loader = (
        hr.accelerate.prepare(dataset, Accelerator(cpu=True)) if accelerated else dataset.to_torch()
    )
    assert loader.origins() == []
    assert loader.stats().steps == 0
    for _ in range(2):
        for batch in loader:
            assert rows_of(loader) == batch.tolist()
        assert rows_of(loader) == batch.tolist()
    stats = loader.stats()
    assert (stats.steps, round(stats.sources["range"].passes)) == (8, 2)
    assert hr.profile(loader).steps == 4


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("limit", [None, 2])
def test_origins_in_lightning(sized, limit):
    loader, agreed = batches(sized=sized).to_torch(), []

    class Model(lightning.LightningModule):
        def training_step(self, batch, index):
            agreed.append(rows_of(loader) == batch.tolist())
            if not (sized or limit) and index == 0:  # Only then does Lightning read ahead.
                with pytest.raises(RuntimeError, match="already read the next"):
                    loader.skip(1)

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros((), requires_grad=True)])

    options = {"accelerator": "cpu", "barebones": True, "max_epochs": 2}
    lightning.Trainer(**options, limit_train_batches=limit).fit(Model(), loader)
    assert agreed == [True] * 2 * (limit or 4)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataloader_hides_the_loop(workers):
    loader = hr.Dataset.range(4).to_torch()
    elements = iter(DataLoader(loader, batch_size=2, num_workers=workers))
    next(elements)
    for call in [loader.origins, lambda: loader.skip(1), *[loader.stats] * workers]:
        with pytest.raises(RuntimeError, match="iterate over to_torch"):
            call()


def test_skip_before_in_and_after_a_pass():
    unbroken, loader = batches().to_torch(), batches().to_torch()
    first, second, _, fourth = (rest_of(unbroken) for _ in range(4))
    assert loader.skip(1) == 1
    elements = iter(loader)
    assert next(elements).tolist() == first[3:6]
    assert loader.skip(1) == 1
    assert rows_of(loader) == first[3:6]
    resumed = batches().to_torch()
    resumed.load_state_dict(loader.state_dict())
    assert rest_of(resumed) == rest_of(elements) == first[9:]
    assert loader.stats().steps == 2
    assert loader.skip(3) == 3
    assert rest_of(loader) == second[9:]
    assert loader.skip(9) == 4
    assert (rest_of(loader), rest_of(loader)) == ([], fourth)


@pytest.mark.parametrize("way", ["call", "dcp", "accelerate"])
def test_another_batch_size(tmp_path, way):
    def loader_of(size, **options):
        if way != "accelerate":
            loader = batches(size).to_torch(**options)
            state, where = {"loader": loader}, {"checkpoint_id": tmp_path}
            return loader, lambda: dcp.save(state, **where), lambda: dcp.load(state, **where)
        runner = Accelerator(cpu=True)
        loader = hr.accelerate.prepare(batches(size), runner, **options)
        return loader, lambda: runner.save_state(tmp_path), lambda: runner.load_state(tmp_path)

    loader, save, _ = loader_of(2)
    elements = iter(loader)
    next(elements)
    save()
    resumed, _, load = loader_of(5)
    with pytest.raises(hr.CheckpointError, match="strict=False"):
        load()
    if way == "call":
        resumed.load_state_dict(loader.state_dict(), strict=False)
    else:
        resumed, _, load = loader_of(5, strict=False)
        load()
    rest = rest_of(elements)
    assert [batch.tolist() for batch in resumed] == [rest[:5], rest[5:]]
