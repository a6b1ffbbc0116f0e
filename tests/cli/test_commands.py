import csv
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear, losses
from jaxrc.cli import inputs, main
from jaxrc.cli.main import _parser
from jaxrc.cli.settings import gather
from tests.cli.conftest import NAMES, X, Y
from tests.oracles import ROOT, BestStump


@pytest.mark.parametrize(
    ("flags", "cls"),
    [
        ("", Finite()),
        ("--symmetrize", jaxrc.symmetrize(Finite())),
        ("--class linear --radius 2 --norm inf --intercept 1", Linear(2.0, np.inf, 1.0)),
        ("--class linear --box -1e-1 2", Linear(weights=jaxrc.sets.Box(-0.1, 2))),
        ("--class linear --norm simplex", Finite()),
        ("--class stumps --loss zero_one", jaxrc.compose(losses.zero_one(), jaxrc.Stumps())),
        ("--class linear --level 0.3", jaxrc.localize(Linear(), 0.3)),
        ("--class kernel --gamma 0.5", Kernel(gamma=0.5)),
        (
            "--class linear --loss hinge,clip=0:1",
            jaxrc.contract(losses.clip(0, 1) @ losses.hinge(), Linear()),
        ),
        (
            "--class linear --loss softmax_cross_entropy",
            jaxrc.contract(losses.softmax_cross_entropy(), Linear(outputs=2)),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_estimate_gives_the_librarys_result(cli, flags, cls):
    found = cli(f"estimate xy.csv --label y --seed 4 --json {flags}")
    expected = jaxrc.estimate(cls, X, Y, key=4)
    assert (found["value"], found["stderr"]) == pytest.approx(
        (expected.value, expected.stderr), rel=1e-5
    )
    assert [found[key] for key in ("kind", "draws", "rows", "columns", "seed")] == [
        expected.kind,
        8192,
        100,
        6,
        4,
    ]
    assert min(found["bounds"].values()) > found["value"]


def test_a_learner_the_law_and_the_critical_radius(cli, folder):
    (folder / "c.toml").write_text('learner = "tests.oracles:BestStump"\nlaw = "gaussian"')
    found = cli("estimate x.npy --rows 1-20 --config c.toml --draws 8 --json")
    expected = jaxrc.estimate(jaxrc.Learner(BestStump()), X[:20], key=0, draws=8, law="gaussian")
    assert (found["value"], found["kind"], found["law"]) == (expected.value, "lower", "gaussian")
    assert found["upper"]["value"] is None
    found = cli("estimate x.npy --class linear --critical-radius --json")
    assert found["value"] == pytest.approx(jaxrc.critical_radius(Linear(), X, key=0).value)


def test_the_text_says_what_was_read_and_shows_the_bounds(cli):
    text = cli("estimate x.npy --class linear --rtol 1e-3")
    assert "100 rows of 6 columns" in text
    assert jaxrc.run(Linear(), X, key=0, rtol=1e-3).plus_minus in text
    assert "bound: jensen" in text


def test_standard_input_and_streamed_parquet(cli, monkeypatch, folder):
    expected = cli("estimate x.npy --json")["value"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((folder / "x.csv").read_bytes())))
    assert cli("estimate - --json")["value"] == pytest.approx(expected)
    pl.DataFrame(X).write_parquet("x.parquet")
    monkeypatch.setattr(inputs, "_STREAM_BYTES", 0)
    assert cli("estimate x.parquet --json")["value"] == pytest.approx(expected, rel=1e-5)


def test_flags_override_a_config_whose_paths_are_its_own(cli, folder):
    (folder / "sub").mkdir()
    (folder / "sub" / "c.toml").write_text(
        'file = "../x.npy"\nclass = "linear"\nradius = 2\nseed = 1'
    )
    found = cli("estimate --config sub/c.toml --radius 3 --json")
    assert found["value"] == pytest.approx(jaxrc.estimate(Linear(3.0), X, key=1).value)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("digits*.toml")), ids=lambda path: path.stem
)
def test_every_config_runs_as_its_first_line_says(cli, monkeypatch, path):
    monkeypatch.chdir(ROOT)
    found = cli(path.read_text().partition("\n")[0].removeprefix("# jaxrc ") + " --json")
    values = [found[key] for key in ("value", "gap") if key in found] or [
        r["value"] for r in found["results"]
    ]
    assert all(0 < value < 1 for value in values)
    if "mlp" in path.stem:
        assert found["lower"]["value"] < found["upper"]["value"] < 1.55 * found["lower"]["value"]


def test_certify_and_haircut_give_the_librarys_results(cli):
    found, expected = (
        cli("certify losses.csv --range 0 1 --json"),
        jaxrc.certify_models(X > 1, key=0, loss_range=(0, 1)),
    )
    assert (found["risk_bound"], found["method"]) == (expected.risk_bound, expected.method)
    assert found["bounds"]["union_binomial"] < found["risk_bound"] < found["bounds"]["rademacher"]
    found = cli("haircut x.csv --periods-per-year 12 --json")
    assert found["ras_haircut"] == pytest.approx(jaxrc.haircut(X, 12, key=0).ras_haircut)
    assert [row["strategy"] for row in found["strategies"]] == NAMES


def test_a_filled_cell_is_no_evidence(cli, capsys, monkeypatch):
    returns, errors = X / 100, (X > 1).astype(float)
    returns[:-6, 0], returns[-6:, 0] = np.nan, [0.04, 0.03, 0.05, -0.02, 0.03, 0.01]
    returns[:30, 1] = errors[:60, 0] = np.nan
    np.savetxt("r.csv", returns, delimiter=",")
    expected = jaxrc.haircut(returns[:, :5], 12, key=0, benchmark=returns[:, 5])
    haircut, certify = "haircut r.csv --periods-per-year 12", "certify e.parquet --range 0 1"
    for flag in ("", "--missing mean", "--missing zero"):
        rows = cli(f"{haircut} --benchmark 6 {flag} --json")["strategies"]
        assert [row["live_periods"] for row in rows] == [6, 70, 100, 100, 100]
        assert [row["p_values"] for row in rows] == pytest.approx(expected.p_values)
    assert "'column 1' (6)" in cli(haircut)
    worst = jaxrc.certify_models(np.nan_to_num(errors, nan=1), key=0, loss_range=(0, 1))
    pl.DataFrame(errors).write_parquet("e.parquet")
    for size in (inputs._STREAM_BYTES, 0):
        monkeypatch.setattr(inputs, "_STREAM_BYTES", size)
        found = cli(f"{certify} --missing zero --json")
        assert [row["risk_bound"] for row in found["models"]] == pytest.approx(worst.risk_bounds)
    of_a_class = f"{certify} --missing mean --label 6 --class linear --loss ramp"
    for line in (f"{haircut} --missing refuse", of_a_class):
        assert main(line.split()) == 2
        assert "--missing drop-rows" in capsys.readouterr().err


@pytest.mark.parametrize("loss", ["hinge", "softmax_cross_entropy"])
def test_class_labels_are_only_names(cli, loss):
    line = f"--label y --class linear --loss {loss} --seed 4 --json"
    expected = cli(f"estimate xy.csv {line}")["value"]
    for names in ([10, 30], ["no", "yes"]):
        pl.DataFrame(X).with_columns(y=np.take(names, Y)).write_csv("named.csv")
        found = cli(f"estimate named.csv {line}")
        assert found["value"] == pytest.approx(expected)
        assert f"{names[0]!r} as {-1 if loss == 'hinge' else 0}" in found["read"]


@pytest.mark.parametrize(
    "command", ["haircut x.csv --periods-per-year 12", "certify losses.csv --range 0 1"]
)
def test_column_names_stay_text(cli, folder, command):
    text = cli(f"{command} --output out.csv --plot out.svg")
    assert "\x1b" not in text
    assert "[bold]" in text
    rows = list(csv.DictReader(io.StringIO((folder / "out.csv").read_text("utf-8"))))
    assert [next(iter(row.values())) for row in rows[:2]] == ["'=1+1", "$x^{$"]
    assert (rows[0]["version"], rows[0]["seed"]) == (jaxrc.__version__, "0")
    assert json.loads(rows[0]["settings"])["delta"] == 0.05
    assert rows[0]["device"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("estimate x.npy --class linear", "jensen"),
        ("estimate x.npy --rows 1-8", "massart"),
        ("estimate x.npy --picture suprema", "95% quantile"),
        ("estimate xy.csv --label y --loss logistic --picture loss", "largest constant (proved)"),
        ("sweep x.npy --class linear --over radius", "bound: jensen"),
        ("certify xy.csv --label y --class linear --loss ramp --range 0 1", "confidence penalty"),
    ],
)
def test_pictures_and_saved_json(cli, folder, command, words):
    printed = cli(f"{command} --plot p.SVG --output r.json --json")
    assert words in (folder / "p.SVG").read_text("utf-8")
    assert json.loads((folder / "r.json").read_text("utf-8")) == printed


@pytest.mark.parametrize(
    ("command", "config", "message"),
    [
        ("estimate", "", "name a table"),
        ("estimate absent.csv", "", "absent.csv"),
        ("estimate x.npy", "radious = 2", "did you mean 'radius'"),
        ("estimate x.npy", "draws = 'many'", "draws"),
        ("estimate x.npy", "draws = ", "c.toml"),
        ("estimate x.npy --radius 2", "", "does not apply to the finite class"),
        ("estimate x.npy --class linear --radius -1", "", "radius"),
        ("estimate x.npy --class linear --radius 1,2", "", "radius"),
        ("estimate x.npy --class linear --norm 0.5", "", "at least 1"),
        ("estimate x.npy --class linear --norm spectral", "", "--norm"),
        ("estimate x.npy --class kernel --kernel precomputed", "", "square"),
        ("estimate x.npy --signs exhaustive", "", "limited to 30"),
        ("estimate x.npy --seed -1", "", "seed"),
        ("estimate x.npy --loss hinge", "", "--label"),
        ("estimate x.npy --loss hing", "", "unknown loss"),
        ("estimate x.npy --loss clip=1:2:3", "", "lo:hi"),
        ("estimate x.npy --model absent:make", "", "cannot load"),
        ("estimate x.npy --class learner", "", "give --learner"),
        ("estimate x.npy --learner math:sqrt", "", "without arguments"),
        ("estimate x.npy --learner builtins:dict", "", "fit(x, y)"),
        ("estimate x.npy --class stumps --level 1", "", "localize takes"),
        ("estimate x.npy --critical-radius --rtol 0.1", "", "--rtol does not apply"),
        ("certify losses.csv --range 0 1 --level 0.5", "", "fixed before the sample"),
        ("estimate x.npy --draws 1.5", "", "draws"),
        ("estimate x.npy --draws 1e999999999", "", "draws"),
        ("estimate x.npy --draws inf", "", "draws"),
        ("estimate x.npy --rtol 0,5", "", "rtol"),
        ("estimate x.npy", 'output = "a\\u0000.json"', "null character"),
        ("estimate x.csv --plot p.gif", "", ".png or .svg"),
        ("certify losses.csv", "", "--range"),
        ("certify x.csv --range 0 1", "", "outside the loss range"),
        ("certify x.csv --range 0 1 --class linear", "", "bounded loss"),
        ("haircut x.csv", "", "--periods-per-year"),
        ("bench --compare x.csv x.npy", "", "not the JSON output"),
    ],
)
def test_refusals_are_one_line_and_a_status(capsys, folder, command, config, message):
    (folder / "c.toml").write_text(config)
    assert main(shlex.split(f"{command} --config c.toml")) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--radius .5,5.,+1 --gamma 1_0.5", {"radius": [0.5, 5, 1], "gamma": 10.5}),
        (
            "--draws 1e6 --degree +3 --hidden 1e1,8.",
            {"draws": 10**6, "degree": 3, "hidden": [10, 8]},
        ),
        ("--draws 1,000 --seed 9007199254740993", {"draws": 1000, "seed": 2**53 + 1}),
        (
            "--box -inf -.5 --missing-codes -Inf,9.",
            {"box": (-np.inf, -0.5), "missing_codes": [-np.inf, 9]},
        ),
        ("--label 1e1 --norm inf", {"label": "1e1", "norm": "inf"}),
    ],
)
def test_numbers_as_people_type_them(flags, expected):
    given = vars(_parser().parse_args(["estimate", *flags.split()]))
    found = gather("estimate", given, None).flat()
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize("line", ["estimate a \x1b[2J", "sweep --\x1b[2J", "--=\x1b[2J", "\x1b[2J"])
def test_usage_errors_cannot_steer_the_terminal(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert "\x1b[2J" not in capsys.readouterr().err


@pytest.mark.lazy
def test_help_does_not_import_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxrc", "estimate", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--radius" in done.stdout
    assert not {"jax", "numpy"} & {
        line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()
    }
