"""WebDataset, on files that tarfile and the webdataset library wrote."""

import gzip
import random
import tarfile

import pytest
from support import Failure, block_rows, outcomes, restored, saved
from support.corpora import tar_file
from support.records import flipped, stored

import headrace as hr
from headrace._core.data import _native
from headrace._core.formats.tar import reader

DIALECTS = [tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]
# Each member is a header and one block, so sample n begins at 2048 n.
FIVE = tar_file((f"{n}.{field}", b"%d" % n) for n in range(5) for field in ("cls", "txt"))


def read(tmp_path, data):
    return hr.WebDataset(stored(tmp_path / "a.tar", data))


def keys(dataset):
    """With the message of each error in its place. Reading by position must give the same."""
    found = outcomes(dataset)
    with block_rows(1):
        assert outcomes(dataset) == found
    assert sorted(map(repr, outcomes(dataset.global_shuffle(0)))) == sorted(map(repr, found))
    return [row.message if isinstance(row, Failure) else row["__key__"] for row in found]


def special(name, kind):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, "x" * 90
    return info


@pytest.mark.parametrize("dialect", DIALECTS)
def test_keys_and_fields(tmp_path, dialect):
    long = "v1.0/" + "d" * 120 + "/Łódź"
    members = [
        special("folder.d", tarfile.DIRTYPE),
        ("README", b"no dot"),
        ("__meta.json__", b"a note"),
        ("__meta__/a.json", b"a note"),
        ("./a.JPG", b"x" * 512),
        ("./._a.txt", b"from macOS"),
        special("./latest", tarfile.SYMTYPE),
        ("./a.seg.png", b""),
        (f"{long}.txt", bytes(1025)),
        ("./a.jpg", b"a new sample"),
    ]
    dataset = read(tmp_path, tar_file(members, dialect))
    url = {"__url__": str(tmp_path / "a.tar")}
    assert list(dataset) == [
        {"__key__": "./a", "jpg": b"x" * 512, "seg.png": b""} | url,
        {"__key__": long, "txt": bytes(1025)} | url,
        {"__key__": "./a", "jpg": b"a new sample"} | url,
    ]
    assert keys(dataset) == ["./a", long, "./a"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_agrees_with_the_webdataset_library(tmp_path, name):
    webdataset = pytest.importorskip("webdataset")
    rng, path = random.Random(0), str(tmp_path / name)
    with webdataset.TarWriter(path) as writer:
        for n in range(60):
            image = rng.randbytes(rng.randrange(60_000))
            writer.write({"__key__": f"part/{n}", "bin": image, "cls": n, "json": {"n": n}})
    want = list(webdataset.WebDataset(path, shardshuffle=False))
    for sample in want:
        sample.pop("__local_path__", None)
    assert len(want) == 60 and list(hr.WebDataset(path)) == want


def test_archives_joined_with_cat(tmp_path):
    assert keys(read(tmp_path, FIVE + tar_file([("4.cls", b"")]))) == [*"012344"]


def test_a_repeated_field_is_one_error(tmp_path):
    names = ["0.a", "1.a", "1.A", "1.b", "2.a"]
    first, error, last = keys(read(tmp_path, tar_file((name, b"") for name in names)))
    assert (first, last) == ("0", "2") and "a.tar, offset 1024, member '1.A'" in error


@pytest.mark.parametrize("offset", [4096, 4096 + 130, 5120, 5120 + 150])
def test_a_damaged_header_is_one_error_and_leaves_no_half_sample(tmp_path, offset):
    found = keys(read(tmp_path, flipped(FIVE, offset)))
    (error,) = (item for item in found if len(item) > 1)
    assert f"offset {offset // 512 * 512}" in error and "header is damaged" in error
    assert found == (["0", error, "3", "4"] if offset < 5120 else ["0", "1", error, "4"])
    assert ("['1', '2']" if offset < 5120 else "['2', '3']") in error


def test_no_damage_to_headers_gives_a_wrong_sample(tmp_path):
    rng = random.Random(0)
    whole = list(read(tmp_path, FIVE))
    for _ in range(60):
        data, start = bytearray(FIVE), rng.randrange(1, 10) * 1024
        noise = rng.choice([bytes(512), rng.randbytes(rng.randrange(1, 512)), rng.randbytes(2048)])
        data[start : start + len(noise)] = noise
        found = outcomes(read(tmp_path, bytes(data)))
        assert all(row in whole or row.kind is hr.DataError for row in found)
        assert sum(isinstance(row, Failure) for row in found) == 1


@pytest.mark.filterwarnings("ignore:global_shuffle leaves out")
@pytest.mark.parametrize("size", [4096 + 512, 4096 + 700, 4096 + 1024, 4096 + 2048])
def test_a_cut_is_seen_even_between_members(tmp_path, size):
    *found, error = keys(read(tmp_path, FIVE[:size]))
    assert found == ["0", "1"] and "offset 4096: the file ends before the archive" in error


@pytest.mark.filterwarnings("ignore:global_shuffle leaves out")
@pytest.mark.parametrize("dialect", DIALECTS[1:])
def test_a_huge_member_is_refused_unread(tmp_path, dialect):
    huge = tarfile.TarInfo("9.bin")
    huge.size = 2**40
    first, error = keys(read(tmp_path, FIVE[:2048] + huge.tobuf(dialect) + bytes(4096)))
    assert first == "0" and "offset 2048: a sample is larger than the limit of 1 GiB" in error


def test_a_sparse_member_is_not_misread(tmp_path):
    sparse = tarfile.TarInfo("GNUSparseFile.0/1.bin")
    sparse.pax_headers = {"GNU.sparse.major": "1", "GNU.sparse.name": "1.bin"}
    first, error, last = keys(read(tmp_path, tar_file([("0.a", b""), sparse, ("2.a", b"")])))
    assert (first, last) == ("0", "2") and "sparse file" in error


@pytest.mark.filterwarnings("ignore:global_shuffle leaves out")
def test_another_kind_of_file(tmp_path):
    (error,) = keys(read(tmp_path, b"text\n" * 1000))
    assert "it is no tar file" in error


def test_the_fast_path_changes_nothing(tmp_path, monkeypatch):
    rng, files = random.Random(0), []
    stems = ["a", "b", "c", "d.d/e", "é", "__x", "__x__/a", "", "d/", "d" * 99 + "/f"]
    for _ in range(60):
        members = []
        for _ in range(30):
            stem = rng.choices(stems, [9] * 4 + [1] * 6)[0]
            field = rng.choices(
                [f".{rng.randrange(9)}", ".A", ".", "", ".__key__"], [30, 1, 1, 1, 1]
            )
            members.append(tarfile.TarInfo(stem + field[0]))
            members[-1].mtime = rng.choice([1, 1.5])
        data = tar_file(members, rng.choice(DIALECTS))
        files.append(flipped(data, rng.randrange(512, 15_000)))
    with block_rows(2):
        fast = [outcomes(read(tmp_path, data)) for data in files]
    monkeypatch.setattr(_native, "read_plain_samples", lambda *_: ([], 0))
    assert [outcomes(read(tmp_path, data)) for data in files] == fast


@pytest.mark.parametrize(
    ("kind", "remedy"), [(tarfile.LNKTYPE, "--hard-dereference"), (tarfile.SYMTYPE, "--deref")]
)
def test_a_link_is_no_missing_field(tmp_path, kind, remedy):
    members = [("0.cls", b"1"), ("0.txt", b""), special("1.cls", kind), ("1.txt", b"")]
    first, error, last = keys(read(tmp_path, tar_file([*members, ("2.cls", b""), ("2.txt", b"")])))
    assert (first, last) == ("0", "2") and "'1.cls': it is a" in error and remedy in error


def test_a_huge_extended_header_ends_the_file_at_once(tmp_path):
    header = special("pax", tarfile.XHDTYPE)
    header.size = 4 << 30
    dataset = read(tmp_path, FIVE[:4096] + header.tobuf(tarfile.USTAR_FORMAT))
    with open(tmp_path / "a.tar", "ab") as file:
        file.truncate(5 << 30)
    first, error = keys(dataset.with_options(hr.Options(memory_budget=4 << 20)))
    assert first == "0" and "extended header is larger than the limit" in error


def test_members_that_are_not_neighbours(tmp_path):
    names = [f"{n}.{field}" for field in ("jpg", "txt") for n in range(20)]
    for order in names, random.Random(0).sample(names, len(names)):
        data = tar_file((name, b"x") for name in order)
        (error,) = keys(read(tmp_path, data))
        assert "are not neighbours" in error and "--sort=name" in error
        (only,) = outcomes(read(tmp_path, gzip.compress(data)))
        assert only.message == error


@pytest.mark.parametrize("zipped", [False, True])
def test_a_remote_archive_that_is_sorted_by_field_gives_no_half_sample(zipped):
    data = tar_file((f"{n}.{field}", b"x") for field in ("jpg", "txt") for n in range(20))
    files = {"a.tar": FIVE, "b.tar": gzip.compress(data) if zipped else data}
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.pipe({f"/by-field/{name}": content for name, content in files.items()})
    try:
        dataset = hr.WebDataset([f"memory://by-field/{name}" for name in files])
        *whole, error = outcomes(dataset) if zipped else keys(dataset)
    finally:
        memory.rm("/by-field", recursive=True)
    assert len(whole) == 5 and "are not neighbours" in str(error)


def test_only_the_first_compressed_archive_of_one_field_is_read_twice(tmp_path, monkeypatch):
    data, searched = gzip.compress(tar_file((f"{n}.jpg", b"x") for n in range(3))), []
    files = [stored(tmp_path / f"{n}.tgz", data) for n in range(3)]
    monkeypatch.setattr(reader, "find_scattered", lambda path, _: searched.append(path))
    assert len(list(hr.WebDataset(files))) == 9 and searched == [str(files[0])]


def test_members_that_were_appended_are_noticed_after_a_resume_too(tmp_path):
    dataset = read(tmp_path, FIVE[:10240] + tar_file((f"{n}.jpg", b"") for n in range(5)))
    *whole, error = keys(dataset)
    assert whole == list("01234") and "sample '0' are not neighbours" in error
    with block_rows(1):
        outcomes(iterator := iter(dataset), 5)
        assert [row.message for row in outcomes(restored(dataset, saved(iterator)))] == [error]


def test_samples_may_differ_in_their_fields_and_repeat_their_keys(tmp_path):
    names = ["0.jpg", "1.png", "0.jpg", "2.txt"]
    assert keys(read(tmp_path, tar_file((name, b"") for name in names))) == list("0102")
