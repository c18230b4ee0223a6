"""Flows against the program's own results, and against densities that are known."""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import costate
import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[3]
PLACE = ["longitude", "latitude"]
QUICK = {"iters": 60, "devices": "cpu", "verbose": False}


def program(*words):
    command = [os.environ["COSTATE_PROGRAM"], *map(str, words), "--devices", "cpu"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def table_in(text, **options):
    return pd.read_csv(io.StringIO(text), **options).to_numpy()


@pytest.fixture(scope="module")
def airports():
    return pd.read_csv(ROOT / "data/airports.csv")


@pytest.fixture(scope="module")
def fitted(airports):
    return costate.Flow(**QUICK).fit(airports[PLACE])


@pytest.fixture(scope="module")
def groups():
    """x is normal with deviation 1, and with a mean of 3 in one group and -3 in the other."""
    random = np.random.default_rng(0)
    group = random.choice(["up, north", "né"], 2000)
    x = random.normal(np.where(group == "né", -3, 3))
    return pd.DataFrame({"x": x, "group": group, "w": random.uniform(1, 2, 2000)})


def test_has_the_bytes_scores_and_samples_of_the_program(airports, fitted, tmp_path):
    data, theirs, ours = tmp_path / "a.csv", tmp_path / "theirs", tmp_path / "ours"
    airports[PLACE].to_csv(data, index=False)
    program("train", data, "--out", theirs, "--iters", 60)
    fitted.save(ours)
    assert ours.read_bytes() == theirs.read_bytes()

    chosen = tmp_path / "chosen"
    flags = "--iters", 60, "--columns", ",".join(PLACE)
    program("train", ROOT / "data/airports.csv", "--out", chosen, *flags)
    costate.Flow(columns=PLACE, **QUICK).fit(airports).save(ours)
    assert ours.read_bytes() == chosen.read_bytes()

    loaded = costate.Flow.load(theirs)
    scores = table_in(program("score", theirs, data), header=None)[:, 0]
    # The frame has other columns too, and these in another order.
    assert np.array_equal(loaded.score_samples(airports), scores)
    assert np.array_equal(loaded.score_samples(airports[PLACE].to_numpy()), scores)
    assert loaded.score(airports) == pytest.approx(scores.mean())
    drawn = table_in(program("sample", theirs, "-n", 7, "--seed", 4))
    assert np.array_equal(loaded.sample(7, seed=4), drawn)
    assert list(loaded.feature_names_in_) == PLACE


def test_conditions_and_weights_give_the_bytes_of_the_program(groups, tmp_path):
    data, theirs, ours = tmp_path / "a.csv", tmp_path / "theirs", tmp_path / "ours"
    groups.to_csv(data, index=False)
    program("train", data, "--out", theirs, "--iters", 60, "--condition", "group", "--weights", "w")
    costate.Flow(**QUICK).fit(groups.x, groups.group, sample_weight=groups.w).save(ours)
    assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize("named", [True, False])
def test_learns_a_conditional_density(groups, named):
    x, group = (groups[name] if named else groups[name].to_numpy() for name in ("x", "group"))
    flow = costate.Flow(**QUICK | {"iters": 400}).fit(x, group)
    exact = -0.5 * (groups.x - np.where(groups.group == "né", -3, 3)) ** 2 - np.log(2 * np.pi) / 2
    assert flow.score(x, group) == pytest.approx(exact.mean(), abs=0.1)
    drawn = flow.sample(500, ["né", "up, north"]).reshape(2, 500)
    assert drawn.mean(1) == pytest.approx([-3, 3], abs=0.3)
    with pytest.raises(costate.UsageError, match="'south', but the model knows only"):
        flow.score_samples([0.0], ["south"])
    with pytest.raises(costate.UsageError, match="Pass `conditions`"):
        flow.sample(3)


def test_missing_values_are_refused_or_dropped(airports, fitted):
    rows = airports[PLACE].head(3).astype("Float64")
    rows.iloc[1, 0] = pd.NA
    with pytest.raises(costate.UsageError, match="row 2 .*'longitude'.*`drop_missing=True`"):
        fitted.score_samples(rows)
    with pytest.warns(UserWarning, match="left out 1 of 3 rows"):
        scores = fitted.score_samples(rows, drop_missing=True)
    assert list(np.isnan(scores)) == [False, True, False]


def test_mistakes_name_their_cause(airports, fitted, tmp_path):
    with pytest.raises(costate.UsageError, match="holds text"):
        costate.Flow(**QUICK).fit(airports)
    with pytest.raises(costate.UsageError, match="`batch_size`: '0' is not"):
        costate.Flow(batch_size=0).fit(airports[PLACE])
    with pytest.raises(ValueError, match="X has 3 columns, but the model takes 2"):
        fitted.score_samples(np.zeros((2, 3)))
    with pytest.raises(costate.UsageError, match="no model yet"):
        costate.Flow().sample()
    (tmp_path / "text").write_text("This is no model.")
    for name in ("text", "absent"):
        with pytest.raises(costate.FileError, match=f"{tmp_path.name}/{name}"):
            costate.Flow.load(tmp_path / name)
    with pytest.raises(costate.SolveError) as failure:
        fitted.score_samples(airports, max_steps=1)
    assert pickle.loads(pickle.dumps(failure.value)).status == "step_limit"


def test_every_column_is_modelled_and_found_by_its_name():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({2020: random.normal(size=120), "year": np.arange(1900, 2020)})
    flow = costate.Flow(**QUICK).fit(frame)
    assert list(flow.feature_names_in_) == ["2020", "year"]
    numbered = frame.set_axis([2021, 2020], axis=1)
    flow.fit(numbered)
    assert flow.score(numbered[[2020, 2021]]) == flow.score(numbered)
    with pytest.raises(costate.UsageError, match="'k' is 1 in every row"):
        flow.fit(frame.assign(k=1))


def test_a_categorical_condition_has_labels(groups):
    codes = pd.Series(np.where(groups.group == "né", 1, 2), dtype="category")
    flow = costate.Flow(**QUICK).fit(groups.x, codes)
    assert flow.sample(2, [1, 2]).shape == (4, 1)
    with pytest.raises(costate.UsageError, match="knows only"):
        flow.sample(1, [1.5])
    with pytest.raises(costate.UsageError, match="a value is missing"):
        flow.sample(1, [1, None], drop_missing=True)


def test_nothing_is_lost_or_skipped_in_silence(airports, fitted, tmp_path):
    (tmp_path / "data.csv").write_text("1,2\n")
    with pytest.raises(costate.FileError, match="`force=True`"):
        fitted.save(tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "1,2\n"
    again = pickle.loads(pickle.dumps(fitted)).set_params(resume=True)
    with pytest.warns(UserWarning, match="the model has had 60 steps already"):
        again.fit(airports[PLACE])


def test_ctrl_c_stops_sampling(fitted):
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fitted.sample(20_000_000, devices="cpu:1")  # To its end, this would outlast CTest's limit.


def test_opens_the_files_of_the_first_release():
    for name, given, flags in [("model", None, []), ("checkpoint", [40], ["--condition", 40])]:
        path = ROOT / f"tests/reference/version1/{name}.safetensors"
        drawn = costate.Flow.load(path).sample(3, given)
        expected = table_in(program("sample", path, "-n", 3, *flags))
        assert np.array_equal(drawn, expected[:, : 1 if given else 2])


def test_is_an_estimator_of_scikit_learn(airports, fitted):
    from sklearn.model_selection import GridSearchCV

    copy = pickle.loads(pickle.dumps(fitted))
    assert np.array_equal(copy.sample(3), fitted.sample(3))
    search = GridSearchCV(costate.Flow(**QUICK), {"iters": [1, 150]}, cv=2)
    assert search.fit(airports[PLACE].sample(frac=1, random_state=0)).best_params_ == {"iters": 150}


def test_ctrl_c_stops_a_run_that_then_goes_on_to_the_same_bytes(airports, tmp_path, monkeypatch):
    class Interrupting(io.StringIO):
        def write(self, text):
            # The other thread can run only if training has released the GIL.
            if text.startswith("Training") and not timer.ident:
                timer.start()
            return super().write(text)

    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    monkeypatch.setattr(sys, "stderr", Interrupting())
    flow = costate.Flow(iters=3000, batch_size=64, dims=[16], devices="cpu")
    with pytest.raises(KeyboardInterrupt):
        flow.fit(airports[PLACE])
    assert "Stopped after step" in sys.stderr.getvalue()
    flow.set_params(resume=True).fit(airports[PLACE]).save(tmp_path / "resumed")
    assert "3000/3000  loss" in sys.stderr.getvalue()
    flow.set_params(resume=False).fit(airports[PLACE]).save(tmp_path / "whole")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_has_the_command_and_does_not_need_pytorch():
    run = subprocess.run([sys.executable, "-m", "costate", "--version"], capture_output=True)
    assert run.stdout.decode() == f"costate {costate.__version__}\n"
    check = "import sys, costate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
