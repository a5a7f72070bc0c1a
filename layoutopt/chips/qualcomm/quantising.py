"""What Qualcomm's NPU asks of a quantised model."""

from layoutopt.chips.quantisers import Settings

SETTINGS = Settings(
    # A product whose weight has a scale per channel falls to the CPU, and a 1x1 Conv does not.
    forms={"linear_as_conv": True},
    per_channel=("Conv", "ConvTranspose"),
    in_float=("Where", "BatchNormalization"),
    narrow_gains=("InstanceNormalization",),
    shielded=("RMSNormalization",),
    fixed_ranges={"Sigmoid": (0, 1 - 2**-16), "Tanh": (-1, 1 - 2**-15)},
)
