"""What is read from an analysis's file."""

from tailwh.warehouse.sql import analyses


def test_a_signature_is_read_as_duckdb_reads_it():
    source = """-- Is it é?
    -- Needs: both (rows in pairs, tokens)
    /* create macro decoy() */ create or replace macro "a b"(
        runs := NULL, -- or some, := 3
        dash VARCHAR := '--, ;)', pairs := [[1, 2], [3]], most := greatest(-1e-4, 2)
    ) as table select dash"""
    analysis = analyses.parse_user_file("stem", source.replace("\n    ", "\n").encode())
    assert (analysis.name, analysis.question, analysis.group) == ("a b", "Is it é?", "your own")
    assert (analysis.header["Needs"], analysis.required_views) == ("both", ["pairs", "tokens"])
    assert analysis.options == {
        "dash": "'--, ;)'",
        "pairs": "[[1, 2], [3]]",
        "most": "greatest(-1e-4, 2)",
    }


def test_a_built_in_analysis_knows_its_group_and_needs():
    divergence = analyses.built_in()["divergence"]
    assert (divergence.group, divergence.required_views) == ("oracle", ["pairs"])
