"""The keys that `--json` prints are released too. More may be added."""

import json

from tests.released.test_promises import FORMAT_1

PORT = {"name", "shape", "stored_dtype", "quantization"}
OPERATOR = {"layer", "op", "shape", "dtype", "macs", "weight_bytes", "is_float", "live_bytes"}
REPORT = {
    "path", "precision", "size_bytes", "ops", "macs", "error", "snr_db", "latency_ms", "float_ops",
    "rewrites", "warnings", "arena_bytes", "receptive_field", "warm_up", "state_bytes", "inputs",
    "outputs",
}  # fmt: skip


def test_the_keys_stay(command, path):
    def data(*words):
        return json.loads(command(*words, "--json"))

    exported, inspected = (
        data("export", FORMAT_1 / "quantized.keras", "-o", path),
        data("inspect", path),
    )
    assert exported.keys() >= REPORT
    assert inspected.keys() >= {"size_bytes", "macs", "inputs", "outputs", "operators"}
    assert inspected["operators"][0].keys() >= OPERATOR
    for port in (p for d in (exported, inspected) for p in d["inputs"] + d["outputs"]):
        assert port.keys() >= PORT and port["quantization"].keys() >= {
            "scale",
            "zero_point",
            "bits",
        }
    assert data("bench", path)[0].keys() >= {"path", "size_bytes", "latency_ms"}
    assert data("generate-c", path, "-o", path.parent).keys() >= {"files", "ram_bytes"}
    data("export", FORMAT_1 / "float.keras", "-o", path)
    assert data("inspect", path)["inputs"][0]["quantization"] is None
