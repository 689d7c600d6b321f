"""`berus export`: writes a trained policy so that it runs without berus."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="the folder that `berus train` wrote, or a policy file")
    add("--onnx", metavar="FILE", help="write an ONNX model")
    add("--saved-model", metavar="DIR", help="write a TensorFlow SavedModel")
    add("--last", action="store_true", help="export the latest policy instead of the best")
    add("--agent", metavar="ID", help="with several agents: whose policy to export")
    add("--no-normalize", action="store_true", help="leave out the run's observation normalisers")


def run(arguments: argparse.Namespace) -> int:
    from berus.exporting import export

    result = export(
        arguments.directory,
        onnx=arguments.onnx,
        saved_model=arguments.saved_model,
        last=arguments.last,
        agent=arguments.agent,
        normalize=not arguments.no_normalize,
    )
    written = " and ".join(filter(None, [arguments.onnx, arguments.saved_model]))
    print(
        f"wrote {written}: the policy after {result['steps']:,} steps of training, "
        f"checked on {result['decisions']} decisions"
    )
    for side in "input", "output":
        for name, ((_, *shape), dtype) in result[f"{side}s"].items():
            print(f"  {side:<7}{name}: {dtype}[{', '.join(map(str, ['batch', *shape]))}]")
    return 0
