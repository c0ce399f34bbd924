"""`tf.Variable`, as far as a step counter beside a pipeline needs it."""

from __future__ import annotations

from typing import Any

from headrace.tensorflow.draws import row
from headrace.tensorflow.making import convert_to_tensor
from headrace.tensorflow.tensor import Tensor


class Variable(Tensor):
    def __init__(
        self, initial_value: Any, trainable: Any = None, *, dtype: Any = None, name: Any = None
    ) -> None:
        value = initial_value() if callable(initial_value) else initial_value
        super().__init__(convert_to_tensor(value, dtype)._value)
        self.name = name

    def assign(self, value: Any) -> Variable:
        if row.draws is not None:
            raise ValueError(
                "a pipeline's function cannot change a Variable, since its value would then depend "
                "on threads and be lost in a restore; use Dataset.enumerate or Dataset.scan"
            )
        tensor = convert_to_tensor(value, self.dtype)
        self.shape.assert_is_compatible_with(tensor.shape)
        self._value = tensor._value
        return self

    def assign_add(self, delta: Any) -> Variable:
        return self.assign(self.value() + delta)

    def assign_sub(self, delta: Any) -> Variable:
        return self.assign(self.value() - delta)

    def value(self) -> Any:
        return Tensor(self._value)

    read_value = value

    def state_dict(self) -> dict[str, Any]:
        if not self.dtype.is_numeric and not self.dtype.is_bool:
            raise TypeError("a checkpoint holds only Variables of numbers")
        return {"value": self._value.tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.assign(state_dict["value"])
