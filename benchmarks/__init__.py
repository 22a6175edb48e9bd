"""Speed and memory, each beside a peer in the same run."""

import os

os.environ["TQDM_DISABLE"] = "1"  # emlp's progress bars cost time, and fail with today's tqdm
