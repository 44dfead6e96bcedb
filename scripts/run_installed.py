"""Runs the main jobs of an installed package, in the folder that check-package has filled."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

import tare
from mock_hub import MockHub, Server

out = Path(sys.prefix) / "out"
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("ca-certificates.crt", "key.pem")
hub = MockHub("owner/model")
hub.servers.append(Server(hub, context))
hub.cdn_url = os.environ["HF_ENDPOINT"] = f"https://127.0.0.1:{hub.servers[-1].server_port}"
hub.publish({file.name: file.read_bytes() for file in Path("model").iterdir()})
try:
    tare.quantize("owner/model", out, algo="NVFP4", kv_cache="FP8", calib_samples=4, calib_length=128)
finally:
    hub.close()

subprocess.run([Path(sys.prefix) / "bin" / "tare", "verify", out, "--against", "model", "--quiet"], check=True)
print(tare.evaluate(out, task="kl", against="model", samples=2))
print(tare.build("config.json", input="model.onnx", output_dir=Path(sys.prefix) / "graph"))
