"""From a language model on the hub to one step of decoding with a fixed cache, optimised for Qualcomm's NPU.

Prints whether the result's greedy text is the original's, and what the compiler makes of both. Needs torch,
transformers and onnxscript, and the extra qnn.
"""

from pathlib import Path

import console
import numpy as np
import onnxruntime
import torch
import transformers

import layoutopt


class Step(torch.nn.Module):
    """Takes a token and the last `length` keys and values, and gives the cache moved on by one."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            name, attn_implementation="eager", dtype=torch.float32
        )

    def forward(self, token: torch.Tensor, position: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(token, attention_mask=mask, position_ids=position, past_key_values=cache).logits
        return logits, *(tensor[:, :, 1:] for layer in cache.layers for tensor in (layer.keys, layer.values))


def first_feeds(config: transformers.PretrainedConfig, length: int) -> dict[str, np.ndarray]:
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    feeds = {name: np.zeros((1, 1), np.int64) for name in ("token", "position")}
    feeds["mask"] = (np.arange(length + 1) == length)[None].astype(np.int64)
    return feeds | {f"past{n}": np.zeros((1, heads, length, size), "f") for n in range(2 * config.num_hidden_layers)}


def greedy(path: Path, feeds: dict[str, np.ndarray], prompt: list[int], count: int) -> list[int]:
    session, tokens, feeds = onnxruntime.InferenceSession(path), list(prompt), dict(feeds)
    places = np.arange(feeds["mask"].shape[1])[None, ::-1]
    for position in range(len(prompt) + count - 1):
        feeds |= {"token": np.array([[tokens[position]]]), "position": np.array([[position]])}
        logits, *cache = session.run(None, feeds | {"mask": (places <= position).astype(np.int64)})
        feeds |= {f"past{n}": tensor for n, tensor in enumerate(cache)}
        tokens += [int(logits.argmax())] * (position == len(tokens) - 1)
    return tokens


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="gets step.onnx and npu.onnx")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--length", type=int, default=127, help="of the cache")
    parser.add_argument("--prompt", default="The three primary colours are")
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    step, paths = Step(args.model).eval(), [args.folder / "step.onnx", args.folder / "npu.onnx"]
    feeds = first_feeds(step.model.config, args.length)
    torch.onnx.export(step, tuple(map(torch.tensor, feeds.values())), paths[0], input_names=list(feeds), verbose=False)
    layoutopt.optimize(paths[0], target="qnn").save(paths[1])

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    old, new = (tokenizer.decode(greedy(path, feeds, tokenizer.encode(args.prompt), 24)) for path in paths)
    print(f"{new!r} is {'' if old == new else 'NOT '}the original's text.\n")
    console.print_header("model", "estimated cycles", "on the CPU", "partitions", "uncosted", "problem")
    for row in layoutopt.measure(*paths, on="qnn:v73", effort=600).tried:
        console.print_row(Path(row.name).name, row.cost, row.on_cpu, row.partitions, row.uncosted, row.problem)


if __name__ == "__main__":
    main()
