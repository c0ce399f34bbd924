"""The example for headrace.tensorflow learns without TensorFlow, and a kill changes no weight."""

import re
import signal
from pathlib import Path

from support import finish, start_python

EXAMPLE = Path(__file__).parents[2] / "examples" / "keras_tf_data.py"
# One process makes several runs, since importing Keras takes longer than training.
RUNS = """
    import pathlib, runpy, signal
    sys.modules["tensorflow"] = None

    def report(line, **_):
        print(line)
        if folder.endswith("cut") and line.startswith("Step 100"):
            os.kill(os.getpid(), signal.SIGKILL)

    train = runpy.run_path(sys.argv[1], {"print": report})["train"]
    for folder in sys.argv[2:]:
        train(pathlib.Path(folder))
"""


def test_a_killed_run_ends_with_the_same_weights(tmp_path):
    first = finish(start_python(RUNS, args=[EXAMPLE, tmp_path / "whole", tmp_path / "cut"]), 170)
    assert first.returncode == -signal.SIGKILL, first.stderr
    resumed = finish(start_python(RUNS, args=[EXAMPLE, tmp_path / "cut"]), 170).stdout.splitlines()
    assert resumed == ["Resumed at step 100", *first.stdout.splitlines()[1:-1]]
    assert float(re.search(r"accuracy ([\d.]+)%, weights", resumed[-1])[1]) > 85
