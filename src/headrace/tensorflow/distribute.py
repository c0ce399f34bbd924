"""`tf.distribute`: only what tells an input function which part of the data is its own."""

from dataclasses import dataclass

from headrace.tensorflow.scope import out_of_scope


@dataclass(frozen=True)
class InputContext:
    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(
                f"global_batch_size must be a multiple of the {self.num_replicas_in_sync} "
                f"replicas, got {global_batch_size}"
            )
        return global_batch_size // self.num_replicas_in_sync


__getattr__ = out_of_scope(__name__)
