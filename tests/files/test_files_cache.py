"""Models as the Hugging Face cache lays them out: links in `snapshots/`, and files under other names in `blobs/`."""

import onnx
import pytest
from kit import assert_same, draw_feeds, parse, run, transposes

import layoutopt
from layoutopt_cli.main import run as command

BODY = "t = Transpose<perm=[1,0]>(x) a = Add(t, w) m = Mul(a, fed) y = Transpose<perm=[1,0]>(m)"
OWN = "models--some--name/blobs"


def sample():
    """`fed` is an initializer that the verifier reads in order to override it."""
    return parse(f"(float[30,20] x, float[20,30] fed) => (float[30,20] y) {{ {BODY} }}", w=(20, 30), fed=(20, 30))


def cached(hub, model_in, data_in, is_marked=True):
    snapshot, own = hub / "models--some--name/snapshots/1f3a/onnx", hub / OWN
    for folder in (snapshot, own, hub / "blobs", hub / model_in, hub / data_in):
        folder.mkdir(parents=True, exist_ok=True)
    if is_marked:
        (hub / "blobs/.huggingface-shared-blobs").write_text("1\n")
    onnx.save(sample(), snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for name, blob, folder in (("model.onnx", "0a1b", model_in), ("model.onnx_data", "2c3d", data_in)):
        (snapshot / name).rename(hub / folder / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
        if folder != OWN:
            (own / blob).symlink_to(f"../../{folder}/{blob}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize("places", [(OWN, OWN), (OWN, "blobs/2c"), ("blobs/0a", "blobs/2c"), ("blobs/0a", OWN)])
def test_a_cached_model_is_optimised_and_verified(tmp_path, places):
    path, result = cached(tmp_path, *places), tmp_path / "out.onnx"
    assert command(["optimize", str(path), str(result), "--target", "nchw", "--deep", "-q"]) == 0
    assert command(["verify", str(path), str(result), "-q"]) == command(["verify", str(result), str(path), "-q"]) == 0
    feeds = draw_feeds(sample())
    assert_same(run(onnx.load(result), feeds), run(sample(), feeds))
    assert transposes(onnx.load(result)) == 1
    assert not layoutopt.verify(
        path, parse(onnx.printer.to_text(sample().graph).partition(" ")[2].replace("Add", "Sub"))
    )


@pytest.mark.parametrize(
    ("data_in", "is_marked"),
    [("elsewhere", True), (".", True), ("models--other--name/blobs", True), ("blobs/2c", False)],
)
def test_a_link_that_leads_anywhere_else_is_refused(tmp_path, data_in, is_marked):
    with pytest.raises(layoutopt.ModelError, match="leaves the model's folder"):
        layoutopt.optimize(cached(tmp_path, OWN, data_in, is_marked))
