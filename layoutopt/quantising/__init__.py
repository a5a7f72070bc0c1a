"""Has onnxruntime's quantiser quantise a result, and judges what comes out. See docs/quantising.md."""
