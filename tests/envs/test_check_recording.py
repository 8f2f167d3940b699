import json

import numpy as np

from gearstick.cli import main
from tests.imitation.files import HYBRID, demo, record, sensor, write


def test_check_warns_of_an_image_of_unknown_layout_until_it_is_told(tmp_path, capsys, caplog):
    image = sensor(np.zeros((3, 20, 24), np.float32), (3, 20, 24), [])
    path = str(write(tmp_path, demo(HYBRID, [record(image, [0], [0])] * 2)))
    assert main(["check", path, "--json", "--image-layout", "chw"]) == 0
    assert json.loads(capsys.readouterr().out)["observations"] == ["image, 3 channels of 20 x 24"]
    assert not caplog.messages
    assert main(["check", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["records"] == 2
    assert "does not say which axis" in caplog.text
