import numpy as np
import pytest
from support import cli

from montleak.leakage_models.hypotheses.aes import sbox_weights


@pytest.fixture(scope="session")
def aes_capture(tmp_path_factory):
    """Stands in for an instructor's capture: 60 made-up traces, with a clock and the 16 S-box outputs."""
    folder, random = tmp_path_factory.mktemp("capture"), np.random.default_rng(0)
    plaintexts = random.integers(0, 256, (60, 16), np.uint8)
    power = random.normal(0, 0.7, (60, 1200)) + 5 * np.sin(np.pi / 2 * np.arange(1200))
    power[:, 100:740:40] -= sbox_weights()[np.arange(16), plaintexts]
    np.savez(folder / "aes.npz", traces=power, plaintext=plaintexts)
    cli("import", folder / "aes.npz", "--out", folder / "aes.h5")
    return folder / "aes.h5"
