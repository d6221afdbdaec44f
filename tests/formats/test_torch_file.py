import io
import pickle
import zipfile

import numpy as np

from ttbin.formats.torch_file import write_torch


def test_a_file_has_the_calls_that_torch_save_writes(tmp_path):
    write_torch(tmp_path / "x.pt", [np.arange(6, dtype=">i4").reshape(3, 2).T, np.array(1, np.float32)])
    with zipfile.ZipFile(tmp_path / "x.pt") as archive:

        class WithoutTorch(pickle.Unpickler):
            def find_class(self, module, name):
                calls = {"torch._utils._rebuild_tensor_v3": lambda *given: given, "collections.OrderedDict": dict}
                return calls.get(f"{module}.{name}", f"{module}.{name}")

            def persistent_load(self, reference):
                return *reference, archive.read(f"archive/data/{reference[2]}")

        matrix, scalar = WithoutTorch(io.BytesIO(archive.read("archive/data.pkl"))).load()
    storage = "storage", "torch.storage.UntypedStorage", "0", "cpu", 24, np.array([0, 2, 4, 1, 3, 5], "<i4").tobytes()
    assert matrix == (storage, 0, (2, 3), (3, 1), False, {}, "torch.int32")
    assert scalar[1:] == (0, (), (), False, {}, "torch.float32")
