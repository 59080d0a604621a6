"""The eager peer in LitServe."""

from pathlib import Path

import litserve

from benchmarks.peers import answer, eager, warm


class Api(litserve.LitAPI):
    def __init__(self, name: str, checkpoint: Path):
        super().__init__(api_path="/detect")
        self.name, self.checkpoint = name, checkpoint

    def setup(self, device):
        self.model = warm(eager(self.name, self.checkpoint))

    def predict(self, form):
        return answer(self.model, form["image"].file)


def serve(name: str, checkpoint: Path, port: int) -> None:
    api = Api(name, checkpoint)
    server = litserve.LitServer(api, "cpu", timeout=False, healthcheck_path="/readyz")
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)
