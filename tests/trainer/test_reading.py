import bz2
import csv
import gzip
import lzma
import re
import zipfile

import numpy as np
import polars as pl
import pytest

from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import COLUMNS, FEATURE_SCHEMA
from flowwarden_trainer.data import delimited
from flowwarden_trainer.data.column_names import find_column_indices
from flowwarden_trainer.data.feature_schemas import CICFLOWMETER_4, CICFLOWMETER_CORRECTED, CICFLOWMETER_PYPI
from flowwarden_trainer.data.labels import normalize_label, resolve_label
from flowwarden_trainer.data.rows import COLUMN_INDEX
from flowwarden_trainer.data.tables import read_tables
from trainer.synthetic_rows import generate_flows, load_rows

TABLE = generate_flows({"Benign": 60, "Bot": 20, "Web Attack - XSS": 20})
TEXT = TABLE.write_csv()
HEADER, *LINES = TEXT.splitlines()


def join_lines(*lines):
    return "\n".join(lines) + "\n"


def write_file(directory, content, name="rows.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def assert_datasets_equal(actual, expected):
    assert actual.schema == expected.schema
    np.testing.assert_array_equal(actual.rows.table, expected.rows.table)
    np.testing.assert_array_equal(actual.rows.labels, expected.rows.labels)


@pytest.fixture(scope="module")
def reference_dataset(tmp_path_factory):
    return load_rows(write_file(tmp_path_factory.mktemp("clean"), TEXT))


FILE_VARIANTS = {
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "tabs": TEXT.replace(",", "\t"),
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "spaces after commas": TEXT.replace(",", ", "),
    "title": join_lines("Flows, exported", "", HEADER, *LINES),
    "upper-case header": join_lines(HEADER.upper(), *LINES),
    "empty rows": join_lines(HEADER, "", *LINES[:9], "," * 79, " ", *LINES[9:], ""),
    "repeated header": join_lines(HEADER, *LINES[:50], HEADER, *LINES[50:]),
    "separator at the end": join_lines(HEADER, *(line + "," for line in LINES)),
    "quotes": TABLE.write_csv(quote_style="always"),
    "columns reversed": TABLE.select(TABLE.columns[::-1]).write_csv(),
    "a column twice": join_lines(HEADER + ",Fwd Header Length", *(line + ",0" for line in LINES)),
    "infinite rates": TABLE.with_columns(pl.lit("Infinity").alias("Flow Byts/s")).write_csv(),
    "Windows dash": TEXT.encode().replace(b" - ", b" \x96 "),
    "dash encoded twice": TEXT.replace(" - ", " ï¿½ "),
    "duplicate rows": join_lines(HEADER, *LINES, *LINES[:30]),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_a_file_reads_the_same_however_it_was_saved(variant, reference_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20_000)
    assert_datasets_equal(load_rows(write_file(tmp_path, FILE_VARIANTS[variant])), reference_dataset)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, library, reference_dataset, tmp_path):
    compressed = library.compress(TEXT.encode())
    assert_datasets_equal(
        load_rows(write_file(tmp_path, compressed, f"rows.csv.{suffix}")), reference_dataset
    )
    with pytest.raises(FlowwardenError, match=r"truncated\.csv.* cannot be read"):
        load_rows(write_file(tmp_path, compressed[:-200], f"truncated.csv.{suffix}"))


def test_directories_globs_archives_and_parquet(reference_dataset, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("days/monday.csv", TABLE[:30].write_csv())
        archive.writestr("days/tuesday.csv", TABLE[30:60].write_csv())
    TABLE[60:].write_parquet(tmp_path / "b[1].parquet")
    write_file(tmp_path, "not data", "notes.txt")
    assert_datasets_equal(load_rows(tmp_path), reference_dataset)
    assert_datasets_equal(load_rows(tmp_path / "*"), reference_dataset)


def test_one_day_with_more_columns_than_the_others(tmp_path):
    TABLE[:50].drop("Src Port").write_csv(tmp_path / "short.csv")
    TABLE[50:].select(pl.lit("10.0.0.1").alias("Src IP"), pl.all()).write_csv(tmp_path / "long.csv")
    dataset = load_rows(tmp_path)
    assert dataset.schema.inputs == COLUMNS[1:]
    assert len(dataset.rows.labels) == len(TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.drop("Flow Duration").write_csv(), "lacks the column 'Flow Duration'"),
        (TABLE.drop("Idle Max").write_csv(), "lacks the column 'Idle Max'"),
        (TABLE.drop("Label").write_csv(), "lacks the column 'Label'"),
        (TEXT.replace("Bot", "Gremlin"), "unknown label 'Gremlin'"),
        (join_lines(HEADER, *LINES, LINES[0][:40]), "empty label"),
        (join_lines(HEADER, LINES[0], '"1,234"' + LINES[1][3:]), "line 3: '1,234' in column 'Src Port'"),
        (join_lines(HEADER, LINES[0] + ",1,2"), "does not fit its 80 columns"),
        (TEXT.replace("\n", "\r"), "ends its lines with CR alone"),
        (HEADER, "contains no flow rows"),
        (TEXT.encode("utf-16"), "has no header"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_error_names_the_file_and_the_cause(content, message, tmp_path):
    with pytest.raises(FlowwardenError, match=rf"bad\.csv.*{re.escape(message)}"):
        load_rows(write_file(tmp_path, TEXT), write_file(tmp_path, content, "bad.csv"))


def test_classes_are_labels_groups_or_families(tmp_path):
    counts = {"BENIGN": 30, "DoS Hulk": 5, "DoS attacks-Hulk": 5, "DoS slowloris": 5, "Mirai": 5}
    path = write_file(tmp_path, generate_flows(counts).sort("Label").write_csv())

    def load_classes(class_mode):
        return load_rows(path, classes=class_mode, labels={"mirai": "botnet"}).schema.classes

    assert load_classes("labels") == ("BENIGN", "DoS Hulk", "DoS slowloris", "Mirai")
    assert load_classes("groups") == ("Normal Traffic", "DoS", "Mirai")
    assert load_classes("families") == ("benign", "botnet", "flood", "slow-dos")


def test_a_label_is_the_same_however_its_accents_are_stored(tmp_path):
    path = write_file(tmp_path, generate_flows({"Benign": 30, "D\u00e9ni": 5, "De\u0301ni": 5}).write_csv())
    assert load_rows(path, labels={"d\u00e9ni": "flood"}).schema.families == ("flood",)


OTHER_METERS = {
    CICFLOWMETER_4: TABLE.with_columns(pl.col("Tot Fwd Pkts").alias("ACK Flag Cnt")),
    CICFLOWMETER_CORRECTED: TABLE.with_columns(pl.lit(0).alias("Fwd RST Flags")),
    CICFLOWMETER_PYPI: TABLE.with_columns(pl.lit(54).alias("Pkt Len Min")).rename(
        lambda name: re.sub("[ /]", "_", name.lower())
    ),
}


@pytest.mark.parametrize("feature_schema", OTHER_METERS)
def test_another_meter_is_recognised_and_never_mixed_in(feature_schema, tmp_path):
    other = write_file(tmp_path, OTHER_METERS[feature_schema].write_csv(), "other.csv")
    assert load_rows(other).schema.feature_schema == feature_schema
    with pytest.raises(FlowwardenError, match=rf"rows\.csv.*{FEATURE_SCHEMA}.*other\.csv.*{feature_schema}"):
        load_rows(write_file(tmp_path, TEXT), other)


def test_every_published_column_name(shared):
    for column_names in pl.read_csv(shared / "data/columns.tsv", separator="\t").iter_rows():
        expected = {column_names[0]: 0} if column_names[0] in (*COLUMNS, "Label") else {}
        assert all(find_column_indices([name]) == expected for name in column_names if name != "-"), (
            column_names
        )


def test_real_exported_files(shared):
    for path in sorted((shared / "data/rows-as-saved").iterdir()):
        header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        (source,) = read_tables(path)
        ((table, labels, _),) = source.batches
        assert source.feature_schema == (
            CICFLOWMETER_CORRECTED if "improved" in path.name else FEATURE_SCHEMA
        ), path
        assert source.present_columns >= set(COLUMNS[1:]), path
        assert np.isfinite(table[:, 1:]).all(), path
        duration_index = [name.strip().lower().replace("_", " ") for name in header].index("flow duration")
        durations = np.array([row[duration_index] for row in rows], float).astype(np.float32)
        np.testing.assert_array_equal(table[:, COLUMN_INDEX["Flow Duration"]], durations)
        for label in set(labels) - {"CIC"}:
            assert (resolve_label(label, "", {}).family == "benign") == (normalize_label(label) == "benign")
