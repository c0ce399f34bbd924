"""Sources that users extend."""

from headrace import Dataset
from support.contract_rows import UNKNOWN, Row, fail_some, records


class Resumable:
    def __init__(self, check=lambda row: row):
        self.position, self.check = 0, check

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == len(rows := records()):
            raise StopIteration
        self.position += 1
        return self.check(rows[self.position - 1])

    def state_dict(self):
        return {"next": self.position, "note": ["ž", None, 1.5]}

    def load_state_dict(self, state):
        assert state["note"] == ["ž", None, 1.5]
        self.position = state["next"]


class Batched(list):
    def __getitem__(self, position):
        return fail_some(super().__getitem__(position))

    def __getitems__(self, positions):
        return [self[position] for position in positions]


NOT_OPERATORS = {"at", "show"}
TABLE = [
    Row("from_stateful", UNKNOWN, lambda: Dataset.from_stateful(Resumable)),
    Row(
        "from_stateful/raises", UNKNOWN, lambda: Dataset.from_stateful(lambda: Resumable(fail_some))
    ),
    Row("from_indexable/getitems", 9, lambda: Dataset.from_indexable(Batched(records()))),
]
