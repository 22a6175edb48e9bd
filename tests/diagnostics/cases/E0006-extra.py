import sys
from unittest.mock import patch

from emlpc.system.extras import require_extra

with patch.dict(sys.modules, matplotlib=None):
    require_extra("matplotlib", "plot")
