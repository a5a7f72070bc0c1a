"""Rockchip's NPU, through rknn-toolkit2."""
