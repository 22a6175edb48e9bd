from safetensors.numpy import save_file

import emlpc

save_file({}, "model.safetensors", {"emlpc": '{"version": 99}'})
emlpc.load("model.safetensors")
