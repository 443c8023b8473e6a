"""`--push`, through the real huggingface_hub to a hub that the test plays."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants
from shipping import run_of

import afcurl


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(404 if self.server.private is None else 200, {"id": "me/pump", "private": self.server.private})

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer hf_test":
            self._send(401, {"error": "Invalid token"})
        elif self.path == "/api/repos/create":
            asked, status = json.loads(body), 200 if hub.private is None else 409
            if status == 200:
                hub.private = asked.get("private", asked.get("visibility") == "private")
            self._send(status, {"url": f"{hub.url}/me/pump"})
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self._send(200, {"files": [one | {"uploadMode": "regular", "shouldIgnore": False} for one in files]})
        elif self.path == "/api/models/me/pump/commit/main":
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.files = {one["path"]: base64.b64decode(one["content"]) for one in files}
            self._send(200, {"commitUrl": f"{hub.url}/me/pump/commit/1", "commitOid": "1"})
        else:
            self._send(200 if self.path == "/api/validate-yaml" else 404, {})

    def _send(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", len(data := json.dumps(content).encode()))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, model_folder):
    run_of(model_folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.private, server.files = f"http://127.0.0.1:{server.server_port}", None, {}
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_push_is_private_and_holds_the_export_without_any_path(hub, cli, model_folder):
    assert cli("export", "run", "--push", "me/pump").stdout.strip() == f"{hub.url}/me/pump"
    adapter = {"adapter_config.json", "adapter_model.safetensors", "generation_config.json"}
    assert hub.private and set(hub.files) == {"README.md", *adapter}
    assert hub.files["adapter_model.safetensors"] == Path("run/adapter/adapter_model.safetensors").read_bytes()
    assert b"from_pretrained('me/pump')" in hub.files["README.md"]
    assert not any(str(Path(model_folder).parent).encode() in content for content in hub.files.values())


def test_a_public_repository_gets_nothing_unless_that_is_asked(hub):
    hub.private = False
    with pytest.raises(afcurl.AfcurlError, match="exists and is public, so nothing was pushed"):
        afcurl.export("run", push="me/pump")
    assert not hub.files
    hub.private = None
    kept = afcurl.export("run", format="gguf", out="pump.gguf", push="me/pump", public=True)
    assert hub.private is False and set(hub.files) == {"pump.gguf", "pump.Modelfile", "README.md"}
    assert hub.files["pump.gguf"] == kept.read_bytes()


def test_a_bad_name_or_token_is_explained_before_the_export(hub, cli, monkeypatch):
    assert "--push takes OWNER/NAME" in cli("export", "run", "--push", "pump", code=2).stderr
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert "hf auth login" in cli("export", "run", "--push", "me/pump", "--out", "kept", code=2).stderr
    assert not Path("kept").exists()
