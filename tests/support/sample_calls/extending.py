"""Looking at pipelines, and extending them."""

from support.contract_rows.extending import Resumable
from support.sample_calls import numbers, sample


def samples():
    return {
        "Dataset.at": sample(index=1),
        "Dataset.from_stateful": sample(factory=Resumable),
        "set_seed": sample(seed=None),
        "testing.check_resume": sample(make_dataset=numbers),
    }
