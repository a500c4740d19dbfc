"""Names in CSV, in LaTeX and in the curves' legend."""

import csv
import warnings
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from matplotlib.backends.backend_pdf import PdfPages

from gnnpolicy.spreadsheet import as_csv
from gnnpolicy.viz.answer import Table
from gnnpolicy.viz.curves import write_curves
from gnnpolicy.viz.latex import as_latex, beyond_pdflatex
from gnnpolicy.viz.report.differences import Group


def test_a_csv_quotes_text_and_leaves_numbers_bare():
    assert as_csv([["007", 'a "b"', -1.5, 2]]) == '"007","a ""b""",-1.5,2\n'
    assert as_csv([["λ"]]).encode() == b'\xef\xbb\xbf"\xce\xbb"\n'


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", ["=1", " +1", "@A", "-1", "\uff1d1", "a;=1", "a\t=1", "a,=1"])
def test_no_cell_is_a_formula_whatever_separates_them(name, separator):
    text = as_csv([[name, name, 3]]).removeprefix("\ufeff")
    [cells] = csv.reader(text.splitlines(), delimiter=separator)
    assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for cell in cells)


def test_names_stay_text_in_latex():
    rows = [["[x] --y\n^~{#&}", "-1"], ["*", "2"], ["λΩ\u0391ς ≤ !` größe", "3"]]
    lines = as_latex(Table(["a", "b"], rows), ["two\nlines"]).splitlines()
    assert lines[0] == "% two lines"
    assert lines[5:8] == [
        r"{}[x] -{}-y \textasciicircum{}\textasciitilde{}\{\#\&\} & $-$1 \\",
        r"{}* & 2 \\",
        r"$\lambda$$\Omega$$\mathrm{A}$$\varsigma$ $\leq$ !\textasciigrave{} größe & 3 \\",
    ]
    assert beyond_pdflatex("λ größe e\u0301 模型模") == "模型"


def test_the_longest_names_fit_the_page_and_a_missing_letter_gets_one_note(
    small_run, monkeypatch, caplog
):
    names = [f"_{number} 模型 {'Wide words ' * 4}" for number in range(24)]
    run = replace(small_run, metrics=[{"steps": 1, "seconds": 1, "return": 1}])
    scores = {"iqm": 1, "low_over_seeds": 0, "high_over_seeds": 2, "by_seed": [1]}
    variants = [{"name": x, "seeds": [0], "trained": scores, "held_out": None} for x in names]
    pages, save = [], PdfPages.savefig

    def measure(pdf, figure):
        figure.draw_without_rendering()
        legends = [legend.get_texts() for legend in figure.legends]
        texts = legends[0] if legends else figure.axes[0].get_yticklabels()
        boxes = [text.get_window_extent() for text in texts]
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
        pages.append([text.get_text().split() for text in texts])
        if len(pages) == 1:
            save(pdf, figure)

    monkeypatch.setattr(PdfPages, "savefig", measure)
    groups = [Group([run], [name]) for name in names]
    with warnings.catch_warnings(action="error"):
        write_curves(groups, {"variants": variants, "doing_nothing": []}, Path("curves.pdf"))
    assert pages == [[name.split() for name in names]] * 3
    [note] = caplog.messages
    assert "lacks 模型" in note
