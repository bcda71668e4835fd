import hashlib

import cv2
import huggingface_hub
import numpy as np
import pytest
from vision_msgs.msg import Detection2DArray

from vrf_perception import Detector
from vrf_perception.ros.client import running_node
from vrf_perception.ros.tools.doctor import check_backbone
from vrf_perception.simulation import sample_frame
from vrf_perception.verification import backbone
from vrf_perception.verification.backbone import NoBackboneError, read_backbone
from vrf_perception.verification.candidates import crop
from vrf_perception.verification.verifier import CropFeatures, Verifier


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub whose file is b"weights". It can be reached while `online`."""

    class Hub:
        online, downloads = True, 0

        def download(self, repository, name, revision, local_files_only=False, token=None):
            if not (tmp_path / name).exists():
                if local_files_only or not self.online:
                    raise FileNotFoundError(name)
                self.downloads += 1
                (tmp_path / name).write_bytes(b"weights")
            return str(tmp_path / name)

    monkeypatch.delenv(backbone.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr(backbone, "SHA256", hashlib.sha256(b"weights").hexdigest())
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", (server := Hub()).download)
    return server


def test_it_is_fetched_once_and_the_doctor_tells_without_fetching(hub):
    assert [finding.verdict for finding in check_backbone()] == ["warn"] and hub.downloads == 0
    assert read_backbone() == b"weights"
    hub.online = False
    assert read_backbone() == b"weights" and hub.downloads == 1
    assert [finding.verdict for finding in check_backbone()] == ["ok"]


def test_without_it_or_a_network_verify_says_how_to_get_it(hub):
    hub.online = False
    with pytest.raises(NoBackboneError, match=r"vrf doctor --verify true.*huggingface\.co.*VRF_BACKBONE"):
        Detector("mfa_yolo_n", verify=True)


def test_a_named_folder_replaces_the_hub_and_is_checked(hub, tmp_path, monkeypatch):
    (folder := tmp_path / "mine").mkdir()
    monkeypatch.setenv(backbone.FOLDER_VARIABLE, str(folder))
    with pytest.raises(NoBackboneError, match="cannot read"):
        read_backbone()
    (folder / backbone.FILE).write_bytes(b"weights")
    assert read_backbone() == b"weights"
    (folder / backbone.FILE).write_bytes(b"weighs")
    with pytest.raises(NoBackboneError, match="is damaged"):
        read_backbone()
    assert hub.downloads == 0


def test_the_real_backbone_agrees_with_the_published_implementation(real_backbone):
    """The numbers are from transformers' `Dinov2Model`, for the same crop."""
    picture = (np.arange(84 * 84 * 3).reshape(84, 84, 3) // 7 % 251).astype(np.uint8)
    features = CropFeatures()([picture])[0]
    np.testing.assert_allclose(features[::128], [-2.466, -2.332, 2.109, -2.375, -2.638, 0.143], atol=0.01)


def test_the_real_second_look_tells_people_from_the_ground_in_a_photo(real_backbone, shared):
    shore = cv2.imread(str(shared / "data/geotagged/brighton/photos/DJI_0032.JPG"))
    people = np.array([[1785, 1080, 1835, 1130], [1806, 1169, 1856, 1219], [1759, 1211, 1809, 1261]])
    ground = np.array([[x, 300, x + 50, 350] for x in range(100, 3900, 400)])
    verifier = Verifier(["person"])
    evidence = [verifier.evidence([crop(shore, box) for box in boxes]) for boxes in (people, ground)]
    assert evidence[0].mean() > 0 > evidence[1].max()


def test_the_real_node_takes_verify_and_tracks_for_it(real_backbone, tmp_path, monkeypatch):
    (tmp_path / backbone.FILE).write_bytes(real_backbone)
    monkeypatch.setenv(backbone.FOLDER_VARIABLE, str(tmp_path))
    small = {"model": "mfa_yolo_n", "resolution": 320, "backend": "eager", "precision": "fp32"}
    with running_node(small | {"verify": True}) as camera:
        tracks = []
        camera.listen(Detection2DArray, "tracks", lambda message: tracks.extend(message.detections))
        for _ in range(100):
            camera.detect(sample_frame(640, 384))
            if tracks:
                break
    assert tracks
