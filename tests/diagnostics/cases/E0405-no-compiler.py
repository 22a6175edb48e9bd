import os
from unittest import mock

import emlpc

model = emlpc.compile_source("model M over O(2) { input x: V  output y: V = linear(x, V) }")
with mock.patch.dict(os.environ, CC="no-such-compiler"):
    model.native()
