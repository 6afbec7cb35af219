"""MAUVE, through its authors' package."""

import pytest
import tiny


@pytest.mark.slow
def test_mauve_gives_the_packages_own_score(cli, wh, small, tmp_path):
    mauve = pytest.importorskip("mauve")
    featurizer = tiny.save(tmp_path / "gpt2-tiny", tiny.make_model(seed=2))
    prompts = [tiny.PROSE[start : start + 200] for start in range(0, 4000, 100)]
    (run,) = wh.generate(small, prompts, prompt_tokens=4, new_tokens=20)
    real, samples = (
        wh.sql(
            f"SELECT prompt || text FROM documents WHERE run = '{name}' ORDER BY doc"
        ).to_series()
        for name in (run.replace("pure", "real"), run)
    )
    (row,) = cli("mauve", "--featurizer", featurizer, "--format", "json").rows()
    expected = mauve.compute_mauve(
        p_text=list(real), q_text=list(samples), featurize_model_name=featurizer
    ).mauve
    assert (row["run"], row["samples"], row["mauve"]) == (run, 40, pytest.approx(expected))
    assert 0 < expected < 1
    cli("mauve", "--featurizer", small).refused("MAUVE failed")
