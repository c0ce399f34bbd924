"""Reads with TFDS's options, which the real TFDS and ours must answer alike."""

from types import SimpleNamespace


def _listed(value):
    if isinstance(value, dict):
        return {key: _listed(part) for key, part in value.items()}
    return [_listed(row) for row in value] if hasattr(value, "element_spec") else value


def read_all(tfds, folder, plain):
    def read(name, split="train", **options):
        found = tfds.builder(name, data_dir=folder).as_dataset(split=split, **options)
        return plain(_listed(found))

    def ids(split="train", **config):
        builder = tfds.builder_from_directory(f"{folder}/many_shards/1.0.0")
        rows = builder.as_dataset(split=split, read_config=tfds.ReadConfig(**config))
        return [int(row["id"]) for row in tfds.as_numpy(rows)]

    @tfds.decode.make_decoder()
    def top(stored, feature, rows):
        return feature.decode_example(stored)[:rows]

    skip, some = tfds.decode.SkipDecoding, tfds.decode.PartialDecoding
    stored = ["image", "video", "raw", "zipped", "matrix", "text", "label", "frames"]
    halves = tfds.even_splits("train[3:20]+test", 2)
    pipeline = SimpleNamespace(num_input_pipelines=4, input_pipeline_id=1)
    return {
        "skipped": read("every_kind", decoders=some(set(stored), {key: skip() for key in stored})),
        "some": read(
            "every_kind", decoders=some({"objects": {"kind"}, "flag": True, "box": False})
        ),
        "own": read(
            "every_kind", decoders=some({"grey", "frames"}, dict.fromkeys(["grey"], top(1)))
        ),
        "own of each": read("every_kind", decoders=some({"video"}, {"video": top(1)})),
        "steps": read("episodes"),
        "stored steps": read("episodes", decoders={"steps": skip()}),
        "stored images": read("episodes", decoders={"steps": {"observation": {"image": skip()}}}),
        "ids": read("many_shards", "train[60:70]", read_config=tfds.ReadConfig(add_tfds_id=True)),
        "turns": ids("train[:150]", interleave_cycle_length=3, interleave_block_length=5),
        "pipeline": ids(input_context=pipeline),
        "even": [
            ids(part) for part in [*halves, *tfds.even_splits(halves[1], 2), halves[0] + "test"]
        ],
        "equal": [ids(part) for part in tfds.even_splits("all", 7, drop_remainder=True)[::6]],
    }
