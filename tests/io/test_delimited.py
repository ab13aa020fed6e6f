import numpy as np
import pandas as pd
import pytest

from rpdask.io import open_dataset, text

VALUES = [[1.5, -2, 1234.5], [0.25, 4, 6], [7, 8.5, 9]]
PLAIN = "a,b,c\n1.5,-2,1234.5\n0.25,4,6\n7,8.5,9\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
BODY = PLAIN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "rows.csv"
        path.write_bytes(content.encode(options.get("encoding", "utf-8")))
        return open_dataset(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        "\N{BYTE ORDER MARK}" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(",", "|"),
        PLAIN.replace(",", "   ").replace("\n", " \n "),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\n", "\n\n,,\n  \n"),
        PLAIN.replace("1234.5", '"1,234.5"').replace("-", "\N{MINUS SIGN}"),
        "# " + PLAIN + "# the end\n",
        "Results of 2024\n" + PLAIN,
        "Results,,\nExported,2024,\n,,\n" + PLAIN,
        GERMAN,
        "site,a,b,c\nx,1.5,-2,1234.5\ny,0.25,4,6\ntotal,7,8.5,9\n",
        "site,a,b,c\nx,1.5,-2,1234.5\ny,0.25,4,6\nz,7,8.5,9\nTotal,8.75,,1249.5\n",
        "sep=;\n" + GERMAN.replace("1234,5", "1.234,5"),
        "Results, by site;;\n;;\n" + GERMAN.replace("1234,5", "1 234,5") + ";;\n",
        'a,b,c\n"1,5",-2,"1234,5"\n"0,25",4,6\n7,"8,5",9\n',
        'a,b,c\n"x",1.5,-2,1234.5\n"y",0.25,4,6\n"z",7,8.5,9\n',
        'a,note,b,c\n1.5,"x;y, z",-2,1234.5\n0.25,"two\nlines",4,6\n7,01.02.2024,8.5,9\n',
    ],
)
def test_as_spreadsheets_save_it(read, content):
    dataset = read(content)
    assert dataset.columns == ["a", "b", "c"]
    assert dataset.rows.compute().tolist() == VALUES


@pytest.mark.parametrize(
    "content", [BODY, GERMAN.partition("\n")[2], "Title\n" + BODY, "0,1,2\n" + BODY]
)
def test_without_names(read, content):
    dataset = read(content)
    assert dataset.columns == ["0", "1", "2"]
    assert dataset.rows.compute().tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("x\n1.5\n\n2\n", {}, [[1.5], [2]]),
        ("1,2\n", {}, [[1, 2]]),
        ("nan,nan\n1.5,2\n3,4\n", {}, [[np.nan, np.nan], [1.5, 2], [3, 4]]),
        (",".join(map(str, range(12))) + "\n" + "7," * 11 + "7", {}, [[7] * 12]),
        pytest.param("0.123456," * 19_999 + "1", {}, [[0.123456] * 19_999 + [1]], id="wide"),
        ("id,400,410\n1,0.5,0.25\n", {}, [[0.5, 0.25]]),
        ("a,b\n1,\nNA,2\n3,4\n", {}, [[1, np.nan], [np.nan, 2], [3, 4]]),
        ("a,a\n1,2\n", {}, [[1, 2]]),
        ("word,0,1,2\nx,0.5,1,2\n", {}, [[0.5, 1, 2]]),
        ("x,,\ny,1,2\n", {}, [[np.nan, np.nan], [1, 2]]),
        ("a,b\n1,2\n,\n0.1234567,3\n", {}, [[1, 2], [np.nan, np.nan], [0.1234567, 3]]),
        ("a,b\r\n1,2\r\n,\r\n0.1234567,3\r\n", {}, [[1, 2], [0.1234567, 3]]),
        ("...1,a\n1,5\n2,6\n", {}, [[5], [6]]),
        ("x\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("a;b\n1.234;5\n", {"decimal": ","}, [[1234, 5]]),
        ("a;b\n1.234;5\n", {"decimal": "."}, [[1.234, 5]]),
        ("2019,2020,2021\n1.5,2,3\n", {"header": True}, [[1.5, 2, 3]]),
        ("0,1\n4,5\n", {"header": False}, [[0, 1], [4, 5]]),
        ("größe\tb\n1\t2\n", {"encoding": "utf-16"}, [[1, 2]]),
    ],
)
def test_small_files_and_options(read, content, options, rows):
    np.testing.assert_array_equal(read(content, **options).rows, rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN + "1,abc,3\n", "line 5: 'abc' in column 'b' is not a number"),
        ("1,abc,3\n" + BODY, "line 1: 'abc'"),
        (PLAIN.replace("\n", "\ncm,kg,s\n", 1), "line 2: 'cm'"),
        ("a,b\n1,12%\n2,15%\n", "line 2: '12%'"),
        (PLAIN + "\n1,2\n", "line 6 has 2 cells, not 3"),
        (GERMAN + "1.5;2;3\n", "line 5: '1.5'"),
        ("a;b\n1.234;5\n2.345;6\n", "may hold a decimal or a thousands mark; set decimal"),
        ("x\n1,5\n2,25\n", "one number or two; set decimal"),
        ("2019,2020,2021\n" + BODY, "names or a row; set header"),
        ("0,1\n4,5\n", "names or a row; set header"),
        ("site,2019,2020\nx,4,5\n", "names or a row; set header"),
        ("0\n1.5\n2.5\n", "names or a row; set header"),
        ("0,1,name\n1.5,2,x\n", "names or a row; set header"),
        ("7.5,7,6.5,6,5.5,5,4.5,4\n" + "1.5," * 7 + "2\n", "names or a row; set header"),
        ("n,a,b\n#1,1,2\n#2,3\n#3,5,6\n", "line 3 has 2 cells"),
        ("a,b\n" + "1,unknown\n" * 20 + "1,2.5\n1,3.5\n", "line 2: 'unknown'"),
        ("1,2\n" + BODY, "line 1 has 2 cells, not 3"),
        ("a,b,c\n", "no rows"),
        ("a,b\nx,y\nz,w\n", "no rows of numbers"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_refused(read, content, cause):
    with pytest.raises(ValueError, match=rf"rows\.csv.*{cause}"):
        read(content)


def test_another_encoding_is_asked_for(tmp_path):
    (tmp_path / "rows.csv").write_text("größe,b\n1,2\n", "cp1252")
    with pytest.raises(ValueError, match="set encoding"):
        open_dataset(tmp_path / "rows.csv")


def test_ids_keep_their_form_across_pieces(read, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 16)
    ids = [*map(str, range(1, 20)), "007", "NA"]
    assert read("id,x\n" + "".join(f"{i},1.5\n" for i in ids)).ids.compute().tolist() == ids


@pytest.mark.parametrize("piece_bytes", [9, 64, 333])
def test_any_cut_gives_the_same_rows(read, monkeypatch, piece_bytes):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    rng = np.random.default_rng(piece_bytes)
    frame = pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"])
    content = "A title\n\n" + frame.assign(note=rng.choice(["x", 'é"\n1,2,3\n'], 20)).to_csv()
    np.testing.assert_array_equal(read(content).rows, frame)
    with pytest.raises(ValueError, match=f"line {content.count(chr(10)) + 1}: 'abc'"):
        read(content + "20,abc,1,x\n")


@pytest.mark.parametrize("value", ["0.1", "16777217", "100000.001", "0.123456789", "1e-60", "1e60"])
def test_no_digit_is_lost(read, value):
    assert read(f"a,b\n{value},0.33333334\n").rows.compute().tolist() == [
        [float(value), 0.33333334]
    ]


def test_later_files_are_read_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("b;a\n4;3\n")
    assert open_dataset(tmp_path).rows.compute().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("content", [PLAIN, "3\n3\n" + BODY.replace(",", "\n")])
def test_text_is_parsed_once(tmp_path, client, content):
    path = tmp_path / ("rows.csv" if content is PLAIN else "rows.mat")
    path.write_text(content)
    rows = open_dataset(path).rows
    path.unlink()
    assert rows.compute().tolist() == rows.compute().tolist() == VALUES


@pytest.mark.parametrize("start", ["", "unknown"])
def test_a_column_that_starts_without_numbers_is_not_dropped(read, start):
    content = "a;late;note\n" + f"1;{start};{'x' * 70}\n" * 2000 + "2;3,5;y\n" * 3000
    if start:
        with pytest.raises(ValueError, match="line 2: 'unknown' in column 'late'"):
            read(content)
    else:
        np.testing.assert_array_equal(read(content).rows[1999:2001], [[1, np.nan], [2, 3.5]])


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_a_mark_that_comes_late_is_not_guessed(read, cell):
    with pytest.raises(ValueError, match="set decimal"):
        read("a;b;note\n" + f"1;2;{'x' * 70}\n" * 2000 + f"{cell};2;y\n")


FIRMS = "Alder,10,1,5.5\nBirch,80,2,9.5\nCedar,30,1,7.0\n"


@pytest.mark.parametrize("piece_bytes", [30, 2**24])
@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (FIRMS + "Total Fuels,55,4,8.5\n", 4),
        (FIRMS + "Total,120,4,7.3\n", 4),
        (FIRMS + "Deal,120,4,22\n", 4),
        (FIRMS + "Grand total,120,4,22\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n", 3),
        (FIRMS + ",120,4,22\n", 3),
        ("All,120,4,22\n" + FIRMS, 3),
    ],
)
def test_only_a_row_that_adds_up_every_column_is_a_total(
    read, monkeypatch, piece_bytes, rows, count
):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    for options in ({}, {"columns": ["sites"], "keep": ["staff"]}):
        dataset = read("name,staff,sites,sales\n" + rows, **options)
        assert len(dataset.rows) == count and len(dataset.dropped_totals) == 4 - count
        assert dataset.ids[:3].compute().tolist() == ["Alder", "Birch", "Cedar"]
    assert dataset.extra.compute()["staff"].to_pylist()[:3] == [10, 80, 30]


def test_a_total_beside_printed_vectors(read):
    dataset = read('.name,n,e\nx,1,"[1, 2]"\ny,2,"[3, 4]"\nTotal,3,\n')
    assert dataset.rows.compute().tolist() == [[1, 2], [3, 4]] and dataset.id_column == ".name"


def test_ids_are_integers_once_the_total_is_gone(read):
    assert read("id,a\n7,1.5\n8,2\nTotal,3.5\n").ids.compute().tolist() == [7, 8]
    assert read("id,a,b\n7,1.5,1\n8,2,1\n,3.5,2\n").ids.compute().tolist() == [7, 8]


def test_whole_ids_as_pandas_and_r_print_them(read):
    ids = read(f"id,a\n7.0,1\n1e+05,2\n{2**62 + 1},3\n").ids
    assert ids.compute().tolist() == [7, 100_000, 2**62 + 1]


@pytest.mark.parametrize("end", ["", '4,5,and 7" more\n'])
def test_an_open_quote_does_not_swallow_rows(read, end):
    with pytest.raises(ValueError, match="line 32 opens a quote"):
        read("a,b,note\n" + "1,2,x\n" * 30 + '1,2,"so\n2,3,y\n' + end)


def test_a_long_cell(read):
    assert read(f"a,note\n1.5,{'x' * 200_000}\n2,y\n").rows.compute().tolist() == [[1.5], [2]]


def test_no_file_of_a_folder_loses_its_rows_or_columns(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,\n2,\n")
    (tmp_path / "2.csv").write_text("a,b\n3,4\n")
    np.testing.assert_array_equal(open_dataset(tmp_path).rows, [[1, np.nan], [2, np.nan], [3, 4]])
    (tmp_path / "3.csv").write_text("a,b\nNA,NA\n")
    with pytest.raises(ValueError, match=r"3\.csv.*no rows of numbers"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_header_of_numbers_that_comes_again_is_no_row(read, index, end):
    batch = pd.DataFrame([*VALUES, [0, 1, 2]]).to_csv(index=index, lineterminator=end)
    assert read(batch).rows.shape == (4, 3)
    with pytest.raises(ValueError, match="comes again"):
        read(batch + batch)


@pytest.mark.parametrize(
    ("text", "invalid"),
    [
        ("a,b\n1.5,2\n,\n3,4.5\n", [False, True, False]),
        ("a,b\n1.5,2\n3,4.5\n,\n,\n", [False, False]),
        ("a,b\r\n1.5,2\r\n,\r\n3,4.5\r\n", [False, False]),
    ],
    ids=["pandas", "padding", "spreadsheet"],
)
def test_a_row_of_missing_values_keeps_its_place_among_rounded_ones(tmp_path, text, invalid):
    (path := tmp_path / "rows.csv").write_bytes(text.encode())
    assert np.isnan(open_dataset(path).rows.compute()).any(axis=1).tolist() == invalid
