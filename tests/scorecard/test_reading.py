import bsuite
import pytest
from bsuite.logging import csv_logging

import berus
from berus.scorecard.results import MAX_FILE_BYTES, results_path

PLAIN = "steps,episode,total_return,total_regret\n9,1,-0.5,2.0\n90000,10000,5999.5,4000.8\n"
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")


def mean(folder):
    return berus.report(folder).to_dict()[str(folder)]["mean"]


def score_of(content, folder):
    results_path(folder, "catch/0").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return mean(folder)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        SEMICOLONS,
        PLAIN.replace(",", ";"),
        f"sep=;\n{SEMICOLONS}",
        "\n" + PLAIN.replace("\n", "\n\n,,,\n"),
        PLAIN.upper(),
        PLAIN.replace("total_regret", '"Total Regret"').replace(",", ", "),
        ",episode,total_regret\n0,1,2.0\n1,10000,4000.8\n",
        "total_regret,episode,note\n2,1.0,\n4.0008E+03,1e4,fine\n",
    ],
)
def test_a_file_saved_by_a_spreadsheet_gives_the_same_score(content, tmp_path):
    assert score_of(content, tmp_path) == pytest.approx(0.74995, abs=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("4000.8", "#VALUE!"), "line 3: total_regret is '#VALUE!'"),
        (PLAIN.replace("4000.8", "nan"), "line 3: total_regret is 'nan'"),
        (PLAIN.replace("2.0", ""), "line 2: total_regret is ''"),
        (PLAIN.replace(".", ","), "line 2: it has 6 cells, but the header has 4"),
        (PLAIN[:-10], "line 3: it has 3 cells"),
        (PLAIN.replace("10000", '"10,000"'), "line 3: episode is '10,000'.* thousands"),
        (SEMICOLONS.replace("4000", "4.000"), "line 3: total_regret is '4.000,8'.* thousands"),
        ("episode;total_regret\n900;998\n1000;1.100", "line 3: total_regret falls from 998 to 1.1"),
        ("episode,total_regret\n2,0\n1,0", "line 3: episode falls from 2 to 1"),
        ("episode,total_regret\n1.5,0", "line 2: episode is '1.5'"),
        (PLAIN.replace("total_regret", "regret"), "line 1: the header has no 'total_regret'"),
        (PLAIN.replace("steps", "Episode"), "line 1: the header has more than one 'episode'"),
        (b"PK\x03\x04\xff\xfe", "line 1: expected a CSV header"),
    ],
)
def test_a_damaged_file_is_named_with_the_line_and_the_cause(content, message, tmp_path):
    with pytest.raises(berus.UsageError, match=f"catch-0.csv, {message}"):
        score_of(content, tmp_path)


def test_a_huge_file_is_refused(tmp_path):
    with pytest.raises(berus.UsageError, match="over the limit of 16 MiB"):
        score_of(bytes(MAX_FILE_BYTES + 1), tmp_path)


@pytest.mark.parametrize("content", ["", "episode,total_regret\n"])
def test_a_file_without_rows_is_a_missing_id(content, tmp_path):
    assert score_of(content, tmp_path) is None


def test_a_file_that_names_no_id_is_not_passed_over(tmp_path):
    (tmp_path / "bsuite_id_-_catch-0 (1).csv").write_text(PLAIN)
    with pytest.raises(berus.UsageError, match=r"catch-0 \(1\)\.csv .* no bsuite id"):
        berus.report(tmp_path)


@pytest.mark.parametrize("by_step", [False, True])
def test_it_reads_what_bsuites_logger_writes(by_step, tmp_path):
    environment = csv_logging.wrap_environment(
        bsuite.load_from_id("discounting_chain/0"),
        "discounting_chain/0",
        str(tmp_path),
        log_by_step=by_step,
    )
    for action in (0, 1, 0, 0):  # The first action is the best one on this id.
        environment.reset()
        while not environment.step(action).last():
            pass
    assert mean(tmp_path) == pytest.approx(0.75)
