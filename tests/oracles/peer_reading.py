"""The checks that a peer's checkpoint is read as the peer means it."""

import json
import subprocess

import numpy
import tiny_models
import torch
from checkpoints import as_bytes, read_tensors

# Short, since an input that lies on a tie may round either way, and that changes the rest of its sequence.
IDS = tiny_models.token_ids(rows=3)[:, :8]


def save_small_llama(folder, dtype="bfloat16", **changes):
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 384, "head_dim": 64}
    config = tiny_models.llama(**shape | {"num_key_value_heads": 2, "attention_bias": True} | changes)
    tiny_models.save(tiny_models.Tiny(config, dtype=dtype), folder)
    return folder


class Reader:
    """Runs tare on one checkpoint, with `scratch` for its outputs."""

    def __init__(self, build, folder, scratch):
        self.build, self.folder, self.scratch = build, folder, scratch

    def run(self, *arguments, status=0, program="tare"):
        done = subprocess.run([self.build / program, *map(str, arguments)], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def verify(self, *options, status=0):
        return json.loads(self.run("verify", self.folder, *options, "--json", status=status).stdout)

    def assert_sound(self, source, *options):
        """Returns the verdict against the source."""
        assert self.verify(*options)["findings"] == []
        verdict = self.verify("--against", source, *options)
        assert [each for each in verdict["findings"] if not each["file"].endswith(".json")] == []
        return verdict

    def plain(self):
        self.run("convert", self.folder, "--layout", "plain", "-o", self.scratch / "plain", "--overwrite")
        return read_tensors(self.scratch / "plain")

    def assert_requantizes_as_its_floats(self):
        """Call plain() first."""
        outputs = []
        for source in (self.folder, self.scratch / "plain"):
            options = ("--algo", "FP8_DYNAMIC", "--method", "max", "--calib", "none", "--layout", "compressed-tensors")
            self.run("quantize", source, "-o", self.scratch / "again", "--overwrite", *options)
            outputs.append(as_bytes(read_tensors(self.scratch / "again")))
        assert outputs[0] == outputs[1]
        assert any(name.endswith(".weight_scale") for name in outputs[0])

    def logits(self):
        rows = []
        for ids in IDS.tolist():
            self.run(self.folder, "f32", self.scratch / "logits.bin", *ids, program="tare_logits")
            rows.append(torch.from_numpy(numpy.fromfile(self.scratch / "logits.bin", numpy.float32)).view(len(ids), -1))
        return torch.cat(rows)

    def refusal(self, command, *options):
        return self.run(command, self.folder, *options, status=2).stderr


@torch.no_grad()
def logits_of(model):
    return torch.cat([model(ids[None]).logits[0] for ids in IDS]).float()


def logit_errors(got, expected):
    """Returns the relative error at each token."""
    return (got - expected).norm(dim=1) / expected.norm(dim=1)
