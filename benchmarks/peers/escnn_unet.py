"""`examples/unet.emlp` in escnn: the same layers and fields, with escnn's band-limited kernels."""

import torch
from escnn import gspaces, nn

_SPACE = gspaces.flipRot2dOnR2(4)


def _regular(copies):
    return nn.FieldType(_SPACE, copies * [_SPACE.regular_repr])


def _block(source, copies):
    """escnn has no layer norm. Its batch norm for regular fields is the nearest, and runs as one kernel."""
    result = _regular(copies)
    convolution = nn.R2Conv(source, result, 3, padding=1)
    return nn.SequentialModule(convolution, nn.InnerBatchNorm(result), nn.ReLU(result, inplace=True))


class Unet(torch.nn.Module):
    def __init__(self, n, width, layout):
        super().__init__()
        self.n, self.layout = n, layout
        self.image = nn.FieldType(_SPACE, [_SPACE.trivial_repr])
        self.fine = nn.SequentialModule(_block(self.image, width), _block(_regular(width), width))
        self.pool = nn.PointwiseMaxPool(_regular(width), 2)
        self.middle = _block(_regular(width), 2 * width)
        strided = nn.R2Conv(_regular(2 * width), _regular(4 * width), 4, padding=1, stride=2)
        self.coarse = nn.SequentialModule(strided, nn.ReLU(_regular(4 * width), inplace=True))
        self.rising = _block(_regular(6 * width), 2 * width)
        self.top = _block(_regular(3 * width), width)
        self.mask = nn.R2Conv(_regular(width), nn.FieldType(_SPACE, 2 * [_SPACE.trivial_repr]), 1)
        self.flow = nn.R2Conv(_regular(width), nn.FieldType(_SPACE, [_SPACE.irrep(1, 1)]), 3, padding=1)
        self.invariant = nn.GroupPooling(_regular(4 * width))
        self.label = torch.nn.Linear(4 * width, 10)

    def forward(self, x):
        def joined(block, low, high):
            doubled = torch.nn.functional.interpolate(low.tensor, scale_factor=2)
            return block(block.in_type(torch.cat([doubled, high.tensor], 1)))

        fine = self.fine(self.image(x.reshape(-1, 1, self.n, self.n)))
        fine = fine.type(fine.tensor.contiguous(memory_format=self.layout))
        middle = self.middle(self.pool(fine))
        coarse = self.coarse(middle)
        h = joined(self.top, joined(self.rising, coarse, middle), fine)
        label = self.label(self.invariant(coarse).tensor.mean((2, 3)))
        return torch.cat([self.mask(h).tensor.flatten(1), self.flow(h).tensor.flatten(1), label], 1)
