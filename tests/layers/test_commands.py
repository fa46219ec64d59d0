import json

import numpy as np

import wdsvid
from tests.helpers import invoke, packed
from tests.layers.helpers import tree
from tests.layers.test_computing import compute


def with_scores(shards):
    rows = "".join(f"{n:02d}.mp4,{n},better {n}\n" for n in range(20))
    (shards.parent / "scores.csv").write_text(f"source,score,caption\n{rows}gone.mp4,1,x")
    return invoke("layer", "add", shards, "scores", shards.parent / "scores.csv")


def test_add_list_and_remove(shards):
    before = tree(shards)
    assert "has no layers" in invoke("layer", "list", shards).output
    said = with_scores(shards).output
    assert "The layer covers 20 samples" in said
    assert "1 row matched no sample" in said and "line 22 (gone.mp4)" in said
    compute(shards, task="0/2", version="v1")
    scores, vae = invoke("layer", "list", shards).output.splitlines()
    assert scores.startswith("scores: 20 samples")
    assert "the layer is unfinished" in vae
    (shards / "layers/scores/mine.tar").write_text("mine")
    for name in ("scores", "vae"):
        assert invoke("layer", "remove", shards, name).exit_code == 0
    assert tree(shards) == before | {"layers/scores/mine.tar": b"mine"}
    for name in ("vae", "..", str(shards)):
        assert invoke("layer", "remove", shards, name).exit_code == 1
    assert tree(shards).items() > before.items()


def test_remove_deletes_nothing_that_an_edited_manifest_names(shards):
    with_scores(shards)
    path = shards / "layers/scores/wdsvid-layer.json"
    manifest = json.loads(path.read_text())
    manifest["covers"][0]["tars"][0]["url"] = "../../shard-000000.tar"
    path.write_text(json.dumps(manifest))
    result = invoke("layer", "remove", shards, "scores")
    assert (result.exit_code, (shards / "shard-000000.tar").exists()) == (1, True)
    assert "no file of a layer" in result.stderr


def test_verify_checks_every_layer(shards):
    with_scores(shards)
    compute(shards)
    assert "0 problems in 23 samples" in (said := invoke("verify", shards).output)
    assert "2 layers" in said
    damaged, missing = sorted((shards / "layers/vae").glob("*.tar"))[:2]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    missing.unlink()
    (shards / "layers/scores/wdsvid-layer.json").write_text("{")
    result = invoke("verify", shards, "--json")
    causes = [one["cause"] for one in json.loads(result.stdout)["problems"]]
    assert result.exit_code == 1
    names = "scores/wdsvid-layer.json", damaged.name, missing.name
    assert all(name in cause for name, cause in zip(names, causes, strict=True))


def test_info_preview_and_extract_use_the_layers_that_are_named(shards, tmp_path):
    with_scores(shards)
    compute(shards)
    assert "scores: 20 samples" in invoke("info", shards).output
    chosen = "--layer", "scores", "--layer", "vae", "--where", "meta.score == 19"
    info = json.loads(invoke("info", shards, *chosen, "--json").stdout)
    assert (info["samples"], info["fields"]["latents"]) == (1, {"array": 1})
    invoke("preview", shards, *chosen, "-o", tmp_path / "look.html")
    assert all(one in (tmp_path / "look.html").read_text() for one in ("better 19", "latents"))
    assert (
        "computed from one clip" in invoke("extract", shards, *chosen, "-o", tmp_path / "a").stderr
    )

    wdsvid.add_layer(shards, "text", [{"source": "19.mp4", "text": np.arange(3)}], quiet=True)
    invoke("extract", shards, *chosen[:2], "--layer", "text", *chosen[4:], "-o", tmp_path / "b")
    (sample,) = packed(tmp_path / "b", tmp_path / "again", workers=1)
    assert (sample["caption"], np.asarray(sample["fields"]["text"]).tolist()) == (
        "better 19",
        [0, 1, 2],
    )


def test_packing_the_folder_again_takes_no_layers_tar_for_a_shard(shards, tmp_path):
    with_scores(shards)
    summary = wdsvid.pack(shards, tmp_path / "again", strict=True, quiet=True, workers=1)
    assert summary.packed == 23
    assert "layer" in str(summary)
