"""The `predict` command."""

import sys
from pathlib import Path

import cdw_keras
from cdw_keras import cli


def main(argv: list[str] | None = None) -> int:
    parser = cli.parser_for("predict")
    parser.add_argument("inputs", metavar="INPUT", nargs="+", type=Path, help="images or folders")
    parser.add_argument("--model", required=True, help=cli.MODEL_HELP)
    parser.add_argument("--out", metavar="DIR", required=True, type=Path, help="the results folder")
    parser.add_argument("--weights", help="int8, float16 or float32 (default: the export's choice)")
    parser.add_argument("--threads", metavar="N", type=cli.positive, help="default: up to 4")
    parser.add_argument("--no-overlays", action="store_true", help="draw no pictures")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in --out")
    args = parser.parse_intermixed_args(argv)

    from cdw_keras.reports.predictions import writing
    from cdw_keras.runtime.images import ImageError, find_images, read_image

    model = cdw_keras.load(args.model, args.threads, args.weights)
    paths = find_images(args.inputs)
    with writing(args.out, model, not args.no_overlays, args.overwrite) as results:
        for path in paths:
            try:
                rgb = read_image(path)
            except ImageError as error:
                print(f"skipped {error}", file=sys.stderr)
                results.failures.append(str(error))
            else:
                results.add(path, rgb, model.predict(rgb))
    found = "".join(f", {count} {label}" for label, count in results.counts.most_common())
    print(f"{len(results.images)} images, {results.counts.total()} fragments{found}.")
    print(f"Report: {args.out / 'report.html'}")
    return 1 if results.failures else 0


if __name__ == "__main__":
    cli.run(main)
