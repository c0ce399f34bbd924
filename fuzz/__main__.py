"""Build the fuzz targets under ASan and UBSan, and run one after another.

They cover the native code that reads untrusted bytes, and check each fast path against the general
one. Corpora, logs and failing inputs stay in build/fuzz. `make fuzz` takes ten minutes in all; for
one target, run `make fuzz FUZZ_SECONDS=60 ARGS="--target example"`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from fuzz import seeds

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build" / "fuzz"
COMPILER = os.environ.get("FUZZ_CXX", "clang++")
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
INSTALL = (
    "Fuzzing needs clang with libFuzzer and the sanitizers. On Debian or Ubuntu: "
    "apt-get install clang libclang-rt-dev. Set FUZZ_CXX if it is not called clang++."
)


def check_compiler() -> None:
    if not shutil.which(COMPILER):
        sys.exit(f"{COMPILER} was not found. {INSTALL}")
    trial = subprocess.run(
        [COMPILER, *SANITIZERS, "-x", "c++", "-", "-o", WORK / "trial"],
        input='extern "C" int LLVMFuzzerTestOneInput() { return 0; }',
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        sys.exit(f"{trial.stderr}{COMPILER} cannot build a fuzz target. {INSTALL}")


def build(target: str) -> None:
    flags = ["-std=c++17", "-g", "-O1", "-D_GLIBCXX_ASSERTIONS", f"-iquote{ROOT / 'native'}"]
    source = ROOT / "fuzz" / f"{target}.cpp"
    if subprocess.run([COMPILER, *flags, *SANITIZERS, source, "-o", WORK / target]).returncode:
        sys.exit(f"{source} does not compile")


def run(target: str, seconds: int) -> bool:
    """Returns whether nothing was found. The corpus is kept, so a later run goes on from it."""
    corpus, log = WORK / f"{target}-corpus", WORK / f"{target}.log"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds.BY_TARGET[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=2048"]
    with log.open("w") as file:
        command = [str(WORK / target), *limits, f"-artifact_prefix={WORK / target}-", str(corpus)]
        code = subprocess.run(command, stderr=file).returncode
    text = log.read_text(errors="replace")
    if code == 0 and (done := re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)):
        print(f"{target}: nothing found in {int(done[1]):,} runs, {done[2]} edges", flush=True)
        return True
    print(*(line for line in text.splitlines() if not line.startswith("#")), sep="\n")
    print(f"{target}: FAILED. To repeat it, pass the input named above to {WORK / target}")
    return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="in all (default: 600)")
    parser.add_argument("--target", action="append", choices=seeds.BY_TARGET, help="default: all")
    arguments = parser.parse_args()
    targets = arguments.target or list(seeds.BY_TARGET)
    if arguments.seconds < len(targets):
        parser.error(f"--seconds must be at least {len(targets)}, got {arguments.seconds}")
    WORK.mkdir(parents=True, exist_ok=True)
    check_compiler()
    for target in targets:
        build(target)
    passed = [run(target, arguments.seconds // len(targets)) for target in targets]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
