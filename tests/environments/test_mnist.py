import functools
import gzip
import hashlib
import http.server
import socket
import threading

import pytest

import berus
from berus import UsageError
from berus.environments import load_bsuite, mnist

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@pytest.fixture
def mirror(mnist_dir, tmp_path, monkeypatch):
    """Serves the synthetic files on loopback as the published ones. Yields the paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    for path in mnist_dir.iterdir():
        digest = hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()
        monkeypatch.setitem(mnist.SHA256, path.stem, digest)
    handler = functools.partial(Handler, directory=mnist_dir)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("BERUS_MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("BERUS_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield asked
        server.shutdown()


def test_it_is_downloaded_once_and_again_only_if_damaged(mirror):
    for _ in range(2):
        assert load_bsuite("mnist_noise/0").reset().observation.shape == (28, 28)
    assert mirror == [f"/{IMAGES}", f"/{LABELS}"]
    (mnist.download() / LABELS).write_bytes(b"\x1f\x8b")
    mnist.download()
    assert mirror[2:] == [f"/{LABELS}"]


def test_a_wrong_download_is_not_kept(mirror, mnist_dir, tmp_path):
    (mnist_dir / IMAGES).write_text("<html>Please log in</html>")
    with pytest.raises(mnist.DownloadError, match=r"checksum is wrong.*--mnist-dir"):
        mnist.download()
    assert list(tmp_path.glob("cache/*/*")) == []


def test_a_silent_server_is_given_up_on(mirror, monkeypatch):
    monkeypatch.setattr(mnist, "SILENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("BERUS_MNIST_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(mnist.DownloadError, match="timed out"):
            mnist.download()


@pytest.mark.parametrize("name", [IMAGES, "train-images-idx3-ubyte", "train-images.idx3-ubyte"])
def test_unzipped_files_are_read(mnist_dir, name):
    content = gzip.decompress((mnist_dir / IMAGES).read_bytes())
    (mnist_dir / IMAGES).unlink()
    (mnist_dir / name).write_bytes(content)
    images, labels = mnist.read(mnist_dir)
    assert (images.shape, images[12, 0, 0], labels[12]) == ((20, 28, 28), 50, 2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda zipped: zipped[:40], "ended before"),
        (lambda zipped: gzip.decompress(zipped)[:-1], "cut short"),
        (lambda zipped: b"", "cut short"),
        (lambda zipped: gzip.compress(bytes(65 * 2**20), 1), "over 64 MiB"),
    ],
)
def test_a_damaged_file_is_named(mnist_dir, damage, message):
    path = mnist_dir / IMAGES
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=f"{IMAGES}.*{message}"):
        mnist.check(mnist_dir)


def test_other_data_gets_a_warning(mnist_dir):
    with pytest.warns(UserWarning, match="not the published MNIST"):
        mnist.check(mnist_dir)


@pytest.mark.parametrize(("pixels", "brightest"), [("signed", 125), ("unsigned", 225)])
def test_the_pixels(pixels, brightest, mnist_dir):
    name = f"bsuite:mnist/0?mnist_dir={mnist_dir},mnist_pixels={pixels}"
    environment = berus.environments.load(name)
    seen = {round(255 * float(environment.reset().observation[0, 0])) for _ in range(200)}
    assert (len(seen), max(seen)) == (10, brightest)


@pytest.mark.filterwarnings("ignore:The files in")
def test_a_sweep_uses_records_and_keeps_its_pixels(mnist_dir, tmp_path):
    class Bright:
        """It knows the digit if the pixels are unsigned."""

        def __init__(self, spec, seed): ...
        def observe_first(self, timestep): ...
        def observe(self, action, next_timestep): ...
        def update(self, wait=False): ...

        def select_action(self, observation):
            return max(round(observation[0, 0] * 255 / 25), 0)

    def sweep(*ids, **options):
        options = {"out": tmp_path / "run", "episodes": 50, "workers": 1} | options
        return berus.bsuite(Bright, *ids, mnist_dir=mnist_dir, progress=False, **options).to_frame()

    sweep("mnist/0", mnist_pixels="unsigned")
    frame = sweep("mnist/0", "mnist/1")
    assert frame.mean_regret.tolist() == [0, 0]
    assert frame.mnist_pixels.tolist() == ["unsigned"] * 2
    assert sweep("mnist/0", out=tmp_path / "default").mean_regret[0] > 0.3
    with pytest.raises(berus.UsageError, match='mnist_pixels: was "unsigned", is now "signed"'):
        sweep("mnist/2", mnist_pixels="signed")
